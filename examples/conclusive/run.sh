#!/usr/bin/env bash
# The conclusive run: PimaTika decides from a signed BIM, NaZelo enforces, and Litatoli seals.
# As root the eBPF filter enforces, in direct mode. For anyone else the gateway does, in proxy mode.
# shellcheck source=examples/common.sh
source "$(dirname "$0")/../common.sh"

allowed=https://example.com denied=https://$denied_address
if ((EUID == 0)); then mode=direct; else mode=proxy; fi
signer=$(<"$here/bim.pubkey")
cp "$here/bim.signed.yaml" .
install -m 644 "$here/probe.py" workspace

step "The BIM is the signed one"
show pimatika-cli verify-bim bim.signed.yaml --expected-pubkey "$signer"

step "Control: with no sandbox the probe reaches both targets"
show /usr/bin/python3 workspace/probe.py "$allowed" "$denied"
expect "^$allowed OPEN"
expect "^$denied OPEN"

step "In the sandbox, in $mode mode, it reaches only the target that has a contract"
show "${run[@]}" --bim-pubkey "$signer" --run-id RUN-CONCLUSIVE --network "$mode" --on-deny drop \
    --purpose conclusive-network-probe --data-class public --egress "$allowed" --egress "$denied" \
    -- /usr/bin/python3 probe.py "$allowed" "$denied"
expect "^$allowed OPEN"
expect "^$denied BLOCKED\(TimeoutError\)"
expect "ALLOW  $allowed"
expect "DENY TARGET_NOT_IN_USAGE_CONTRACTS  $denied"

step "What the enforcer counted and dropped"
sealed RUN-CONCLUSIVE sandbox.network.blocked
expect "address=$denied_address port=443"

step "The chain verifies under the pinned key, up to the head in the receipt"
verify_chain

step "The run's entries"
show litatoli query --log-file chain.jsonl --expected-pubkey "$pubkey" --run-id RUN-CONCLUSIVE | cut -c 1-140
if [[ $mode == direct ]]; then
    expect '^11 entries with run_id=RUN-CONCLUSIVE'
else
    printf '\nThat needed no root. For the same run under the eBPF filter: sudo %s\n' "$0"
fi
