#!/usr/bin/env bash
# The whole path with no DNS and no internet: a server on this host is allowed, and 192.0.2.123 is denied.
# Without root or eBPF it skips with the reason; NAZELO_TRUST_REQUIRE_E2E=1 makes that a failure.
# shellcheck source=examples/common.sh
source "$(dirname "$0")/../common.sh"

skip() {
    [[ ${NAZELO_TRUST_REQUIRE_E2E:-} != 1 ]] || die "NAZELO_TRUST_REQUIRE_E2E=1, but $*"
    echo "SKIPPED: $*"
    exit 0
}
reason=$(python3 "$here/why_no_ebpf.py")
[[ -z $reason ]] || skip "$reason"

# The server ends when this script does, because that closes its stdin.
coproc server { exec python3 "$here/local_server.py"; }
read -r -u "${server[0]}" allowed
denied=http://192.0.2.123
install -m 644 "$repository/examples/conclusive/probe.py" workspace
cat >bim.yaml <<EOF
default_policy: DENY
intent_profile:
  usage_contracts:
  - {name: local, target: "$allowed", purpose: ci-probe, data_class: public, allowed_methods: [CONNECT, GET]}
EOF

step "The BIM names the port that was free, so it is signed now"
show pimatika-cli sign-bim bim.yaml

step "The sandbox reaches the local server and nothing else"
show "${run[@]}" --run-id RUN-DETERMINISTIC --network direct --on-deny drop --egress "$allowed" --egress "$denied" \
    -- /usr/bin/python3 probe.py "$allowed" "$denied"
expect "^$allowed OPEN"
expect "^$denied BLOCKED\(TimeoutError\)"

step "The kernel's count of what it dropped"
sealed RUN-DETERMINISTIC sandbox.network.blocked
expect 'address=192.0.2.123 port=80 protocol=tcp packets=[1-9].* observer=kernel'

step "The chain verifies"
verify_chain
