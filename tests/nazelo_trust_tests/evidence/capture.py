"""Three real runs on one chain: one in proxy mode, one in direct mode, and one that was killed.

The golden files were written once, as root, and stay as they are:

    python -m lab -- python -m tests.nazelo_trust_tests.evidence.capture FOLDER
"""

import shutil
import subprocess
import sys
from pathlib import Path

from lab import Lab

PROXY_BIM = """\
name: invoice-agent
not_after: 2099-01-01T00:00:00Z
intent_profile:
  usage_contracts:
  - name: billing  # Inspected.
    target: https://api.example.com/v1/
    purpose: send-invoices
    data_class: internal
    allowed_methods: [GET, POST]
    max_payload_kb: 4
    max_total_kb: 64
  - name: rates
    target: https://rates.example.com
    purpose: send-invoices
    data_class: internal
    allowed_methods: [CONNECT]
  - name: marketing
    target: https://ads.example.com
    purpose: advertise
    data_class: public
    allowed_methods: [GET]
secrets:
- name: BILLING_TOKEN
  source: env:BILLING_TOKEN
  contracts: [billing]
process:
  allowed_executables: [/bin/sh, /usr/bin/curl, /usr/lib/git-core/]
  timeout_s: 60
"""
DIRECT_BIM = """\
name: probe
intent_profile:
  usage_contracts:
  - name: probe-example
    target: https://example.com
    purpose: probe
    data_class: public
    allowed_methods: [CONNECT, GET]
    max_payload_kb: 16
    max_total_kb: 32
"""
JOB = """\
curl -sS -H "Authorization: Bearer $BILLING_TOKEN" https://api.example.com/v1/customers
curl -sS -H "Authorization: Bearer $BILLING_TOKEN" -d amount=12 https://api.example.com/v1/invoices
curl -sS https://rates.example.com/today
curl -sS https://api.example.com/admin
curl -sS https://example.org
/usr/bin/id
exit 3
"""
PROBE = "curl -sS https://example.com; curl -sS https://192.0.2.123; true"


def capture(account):
    """Leave the chain, the BIMs, a receipt and a bundle in the account's workspace, and return the public key."""

    def run(*words, status=0):
        done = account.run(words, env={"BILLING_TOKEN": "not-a-real-token"})
        assert done.returncode == status, done.stderr
        return done.stdout

    def evidence(bim, run_id):
        return "--bim", f"{bim}.signed.yaml", "--log-file", "chain.jsonl", "--run-id", run_id

    run("litatoli", "keygen")
    account.write("job.sh", JOB)
    for name, text in ("proxy", PROXY_BIM), ("direct", DIRECT_BIM):
        run("pimatika-cli", "sign-bim", account.write(f"{name}.yaml", text))
    flags = "--receipt", "receipt.json", "--purpose", "send-invoices"
    run("nazelo-trust", "run", *evidence("proxy", "RUN-PROXY"), *flags, "--", "sh", "job.sh", status=3)

    waiting = "curl -s https://rates.example.com; read never"
    command = ["nazelo-trust", "run", *evidence("proxy", "RUN-KILLED"), "--", "sh", "-c", waiting]
    with account.popen(command, env={"BILLING_TOKEN": "x"}, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as killed:
        assert killed.stdout.readline()
        killed.kill()

    flags = "--network", "direct", "--egress", "https://example.com", "--egress", "https://192.0.2.123"
    run("nazelo-trust", "run", *evidence("direct", "RUN-DIRECT"), *flags, "--", "sh", "-c", PROBE)
    run("nazelo-trust", "export", *evidence("proxy", "RUN-PROXY"), "--output", "bundle.jsonl")
    return run("litatoli", "export-pubkey").strip()


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    with Lab() as lab:
        account = lab.user().sudo()
        (folder / "pubkey.txt").write_text(capture(account) + "\n")
        for name in "chain.jsonl", "proxy.signed.yaml", "direct.signed.yaml", "receipt.json", "bundle.jsonl":
            shutil.copyfile(account.workspace / name, folder / name)
