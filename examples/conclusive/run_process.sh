#!/usr/bin/env bash
# Process governance, with no privilege: the BIM lists what may run, and how much it may take.
# shellcheck source=examples/common.sh
source "$(dirname "$0")/../common.sh"

cat >bim.yaml <<'EOF'
intent_profile:
  usage_contracts: []
process:
  allowed_executables: [/usr/bin/sh, /usr/bin/uname, /usr/bin/python3]
  max_memory_mb: 128
  timeout_s: 60
EOF
cat >workspace/job.sh <<'EOF'
try() {
    label=$1 && shift
    if "$@" >/dev/null 2>&1; then echo "$label: RAN"; else echo "$label: STOPPED"; fi
}
try "uname, which is listed" /usr/bin/uname
try "id, which is not" /usr/bin/id
try "python3 taking 16 MiB" /usr/bin/python3 -c 'b"x" * (16 << 20)'
try "python3 taking 256 MiB" /usr/bin/python3 -c 'b"x" * (256 << 20)'
EOF

step "The BIM lists three programs and caps memory"
cat bim.yaml
show pimatika-cli sign-bim bim.yaml

step "Control: with no sandbox everything runs"
show /usr/bin/sh workspace/job.sh
expect 'which is not: RAN'
expect '256 MiB: RAN'

step "In the sandbox"
show "${run[@]}" --run-id RUN-PROCESS -- /usr/bin/sh job.sh
expect 'which is listed: RAN'
expect 'which is not: STOPPED'
expect '16 MiB: RAN'
expect '256 MiB: STOPPED'

step "The programs that started"
sealed RUN-PROCESS sandbox.process.exec
expect 'path=/usr/bin/uname'

step "The one that was refused"
sealed RUN-PROCESS sandbox.process.denied
expect 'path=/usr/bin/id .*EXECUTABLE_NOT_ALLOWED'

step "The chain verifies"
verify_chain
