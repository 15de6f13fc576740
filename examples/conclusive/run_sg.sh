#!/usr/bin/env bash
# The service graph: a contract permits the target, but it is no out-edge of this service, so the filter drops it.
# shellcheck source=examples/common.sh
source "$(dirname "$0")/../common.sh"
need_root

site=https://example.com ledger=https://$denied_address
install -m 644 "$here/probe.py" workspace
cat >bim.yaml <<EOF
intent_profile:
  usage_contracts:
  - {name: site, target: "$site", purpose: probe, data_class: public, allowed_methods: [CONNECT]}
  - {name: ledger, target: "$ledger", purpose: probe, data_class: public, allowed_methods: [CONNECT]}
service_graph:
  billing: [site, ledger]
  frontend: [site]
EOF

probe_as() {
    show "${run[@]}" --service "$1" --run-id "$2" --network direct --on-deny drop --egress "$site" --egress "$ledger" \
        -- /usr/bin/python3 probe.py "$site" "$ledger"
}

step "Both targets have a contract, but only billing has an edge to the ledger"
cat bim.yaml
show pimatika-cli sign-bim bim.yaml

step "Control: billing reaches both"
probe_as billing RUN-BILLING
expect "^$site OPEN"
expect "^$ledger OPEN"

step "Under the same BIM, frontend does not reach the ledger"
probe_as frontend RUN-FRONTEND
expect "^$site OPEN"
expect "^$ledger BLOCKED\(TimeoutError\)"
expect "DENY NOT_A_SERVICE_EDGE  $ledger"

step "The kernel's count of what it dropped"
sealed RUN-FRONTEND sandbox.network.blocked
expect "address=$denied_address port=443 protocol=tcp packets=[1-9].* observer=kernel"

step "The chain verifies"
verify_chain
