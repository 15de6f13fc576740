"""Holds our notes and proofs against Go's sumdb/note and sumdb/tlog, from Debian's golang-golang-x-mod-dev.

python -m tests.litatoli_tests.go_interop
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from litatoli import _checkpoint, _proof
from litatoli._witness.witness import Witness
from tests.litatoli_tests.helpers import Person, submission

ENTRIES = 40


def make_evidence(folder):
    """Every proof in every tree of up to ENTRIES entries."""
    owner, path = Person(folder / "owner"), folder / "chain.jsonl"
    witness = Witness(Person(folder / "witness").keys.signer, folder / "state")
    proofs, submissions = [], []
    for size in range(1, ENTRIES + 1):
        owner.append(path, 1)
        head = bytes(witness.cosign_file(path, expected_pubkey=owner.pubkey))
        for seq in range(1, size + 1):
            proofs.append(_proof.prove(path, seq, keys=owner.keys, checkpoint=head).decode())
            submissions.append(bytes(submission(path, owner, seq)).decode())
    return {
        "Lines": path.read_bytes().decode().splitlines(),
        "Proofs": proofs,
        "Submissions": submissions,
        "LogKey": str(_checkpoint.read_tree(path).verifier()),
        "WitnessKey": str(witness.verifier),
    }


def main():
    with tempfile.TemporaryDirectory() as name:
        evidence, program = make_evidence(Path(name)), f"{name}/check"
        offline = {"GO111MODULE": "off", "GOPATH": "/usr/share/gocode", "GOCACHE": f"{name}/cache", "CGO_ENABLED": "0"}
        source = Path(__file__).with_suffix(".go")
        subprocess.run(["go", "build", "-o", program, source], env={**os.environ, **offline}, check=True)

        control = {**evidence, "Lines": [*evidence["Lines"][:-1], "another line"]}
        if (
            b"the same root"
            not in subprocess.run([program], input=json.dumps(control).encode(), capture_output=True).stderr
        ):
            sys.exit("Go did not notice a changed line")
        sys.exit(subprocess.run([program], input=json.dumps(evidence).encode()).returncode)


if __name__ == "__main__":
    main()
