#!/usr/bin/env bash
# The bypass lock: in proxy mode, as root, the gateway is the only way out and the filter drops the rest.
# shellcheck source=examples/common.sh
source "$(dirname "$0")/../common.sh"
need_root

cp "$here/bim.signed.yaml" .
install -m 644 "$here/l7_in_sandbox.py" "$here/probe.py" workspace
real_address=$(python3 -c 'import socket; print(socket.gethostbyname("example.com"))')

step "Control: with no sandbox both hosts answer"
show /usr/bin/python3 workspace/probe.py https://example.com https://example.org
expect '^https://example.com OPEN'
expect '^https://example.org OPEN'

step "From inside: the allowed host, its real address, and a forbidden host"
show "${run[@]}" --bim-pubkey "$(<"$here/bim.pubkey")" --run-id RUN-L7 --network proxy --on-deny drop \
    -- /usr/bin/python3 l7_in_sandbox.py example.com "$real_address" example.org
expect '^1\. .* example.com: OPEN'
expect "^2\. .* $real_address: BLOCKED\(TimeoutError"
expect '^3\. .* example.org: BLOCKED'

step "The filter dropped the second and the gateway the third"
sealed RUN-L7 sandbox.network.blocked
expect "address=$real_address port=443 protocol=tcp packets=[1-9].* observer=kernel"
expect 'observer=gateway host=example.org'

step "The chain verifies"
verify_chain
