#!/usr/bin/env bash
# The secrets broker, with no privilege: the workload holds a placeholder, and one contract's server gets the value.
# shellcheck source=examples/common.sh
source "$(dirname "$0")/../common.sh"

API_TOKEN=made-up-$(python3 -c 'import secrets; print(secrets.token_hex(8))')
export API_TOKEN
cat >bim.yaml <<'EOF'
intent_profile:
  usage_contracts:
  - {name: api, target: "https://example.com", purpose: call-the-api, data_class: internal, allowed_methods: [GET]}
  - {name: docs, target: "https://example.org", purpose: read-docs, data_class: public, allowed_methods: [GET]}
secrets:
- {name: API_TOKEN, source: "env:API_TOKEN", contracts: [api]}
EOF
cat >workspace/job.py <<'EOF'
import os
from urllib.request import Request, urlopen

token = os.environ["API_TOKEN"]
print("the workload holds", token)
for url in "https://example.com", "https://example.org":
    print(url, urlopen(Request(url, headers={"Authorization": f"Bearer {token}"}), timeout=10).status)
EOF

step "The secret is for one of the two contracts. Its value is $API_TOKEN"
cat bim.yaml
show pimatika-cli sign-bim bim.yaml

step "The workload sends its token to both"
show "${run[@]}" --run-id RUN-SECRETS -- /usr/bin/python3 job.py
expect '^https://example.com 200'
if grep -qF "$API_TOKEN" "$scratch/shown" chain.jsonl; then
    die "the real value reached the workload or the chain"
fi

if ! $live; then
    step "What the lab's servers received"
    grep -oE '"(host|authorization)": "[^"]*"' /run/lab/arrivals.jsonl | tail -n 4 | paste - - | tee "$scratch/shown"
    expect "example.com.*Bearer $API_TOKEN"
    if grep -q "example.org.*$API_TOKEN" "$scratch/shown"; then
        die "the real value reached a server that the secret is not for"
    fi
fi

step "Its use is sealed by name"
sealed RUN-SECRETS sandbox.secret.used
expect 'name=API_TOKEN contract=api'

step "The chain verifies"
verify_chain
