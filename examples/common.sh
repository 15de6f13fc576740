# shellcheck shell=bash disable=SC2034
# What every example does first: read its options, enter the lab, and make throw-away keys in a temporary folder.
#
#   --live         use this machine's real network instead of the lab
#   --output DIR   keep the chain, the receipts and the public key in DIR

set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
repository=$(cd "$here/../.." && pwd)

step() { printf '\n== %s\n' "$*"; }
die() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
    exit 1
}

# Runs a command and shows what it prints, which `expect` then searches.
show() {
    printf '$ %s\n' "$*"
    "$@" 2>&1 | tee "$scratch/shown"
}
expect() { grep -qE -- "$1" "$scratch/shown" || die "expected a line that matches: $1"; }

need_root() { ((EUID == 0)) || die "the eBPF filter needs root: run this with sudo"; }

# The head comes from the receipt. Taken from the chain under test, it would agree with any truncation.
verify_chain() {
    local head
    head=$(python3 -c 'import json, sys; print(json.load(sys.stdin)["head"])' <receipt.json)
    show litatoli verify-chain --log-file chain.jsonl --expected-pubkey "$pubkey" --expected-head "$head"
    expect 'overall_ok: True'
}

# Shows what a run's entries of one type list: `sealed RUN_ID EVENT_TYPE`.
sealed() {
    litatoli query --log-file chain.jsonl --expected-pubkey "$pubkey" --run-id "$1" --event-type "$2" --json >found
    python3 "$repository/examples/payloads.py" <found | tee "$scratch/shown"
}

live=false output=
options=("$@")
while (($#)); do
    case $1 in
    --live) live=true ;;
    --output) output=$(realpath -m -- "${2:?--output needs a folder}") && shift ;;
    *) echo "usage: $0 [--live] [--output DIR]" >&2 && exit 2 ;;
    esac
    shift
done

command -v nazelo-trust >/dev/null || PATH=$repository/.venv/bin:$PATH
command -v nazelo-trust >/dev/null || die "nazelo-trust is not installed: scripts/demo installs it"
PATH=$(dirname "$(realpath "$(command -v nazelo-trust)")"):$PATH # So python3 is the one that has our packages.

[[ -z ${SUDO_UID:-} ]] || export PYTHONDONTWRITEBYTECODE=1 # Or the user's checkout gets folders of root's.

if $live; then
    denied_address=1.1.1.1
else
    denied_address=192.0.2.123
    export PYTHONPATH=$repository
    [[ $(cat /run/lab/host 2>/dev/null) == "$(readlink /proc/self/ns/net)" ]] ||
        exec python3 -m lab -- bash "$0" "${options[@]}"
fi

finish() {
    if [[ $output && -e chain.jsonl ]]; then
        mkdir -p "$output"
        cp chain.jsonl receipt.json chain.pubkey "$output"
    fi
    rm -rf "$scratch"
}
scratch=$(mktemp -d)
mkdir "$scratch/workspace"
cd "$scratch"
trap finish EXIT
# Under sudo the workload and the keys are the invoking user's.
((EUID != 0)) || chown -R "${SUDO_UID:-0}:${SUDO_GID:-0}" .

export LITATOLI_KEY_FILE=$scratch/signing.key LITATOLI_ED25519_KEY_FILE=$scratch/ed25519.key
litatoli keygen >/dev/null 2>&1
pubkey=$(litatoli export-pubkey | tee chain.pubkey)

run=(nazelo-trust run --bim bim.signed.yaml --workspace workspace --log-file chain.jsonl --receipt receipt.json)
