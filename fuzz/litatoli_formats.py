"""Fuzzes Litatoli's readers: entries, chain files, receipts, notes, proofs, verifier keys and witness requests.

    python fuzz/litatoli_formats.py -max_total_time=60

Each reader must refuse its input with its own error, or accept it and agree with a second reading.
"""

import json
import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["litatoli"]):
    import litatoli
    from litatoli import LitatoliError, VerificationError, _checkpoint, _entry, _lines, _note, _proof, _receipt, _verify
    from litatoli._witness import protocol

GOLDEN = Path(__file__).parent.parent / "tests/litatoli_tests/golden"
SCRATCH = tempfile.NamedTemporaryFile()  # noqa: SIM115
KEY = json.loads((GOLDEN / "chain.jsonl").read_bytes().splitlines()[-1])["pubkey"]
_lines.BLOCK_BYTES = 1200


def entry(data: bytes) -> None:
    with suppress(VerificationError):
        ours, theirs = _entry.parse(data), json.loads(data)
        for name in "seq", "timestamp", "run_id", "event_type", "prev_hash", "pubkey":
            assert getattr(ours, name) == theirs[name]
        _entry.check_signature(ours)


def chain(data: bytes) -> None:
    SCRATCH.truncate(os.pwrite(SCRATCH.fileno(), data, 0))
    outcomes: list[object] = []
    for fast in False, True:
        try:
            outcomes.append(_verify.verify_chain(SCRATCH.name, fast=fast))
        except VerificationError as error:
            outcomes.append((error.cause, error.line))
    assert outcomes[0] == outcomes[1]
    if isinstance(outcomes[0], litatoli.Report):
        assert _lines.read_tail(SCRATCH.fileno()).last == outcomes[0].last.line


def receipt(data: bytes) -> None:
    with suppress(VerificationError):
        assert _receipt.read_self_signed(data).seq == 2


def proof(data: bytes) -> None:
    with suppress(ValueError):
        assert bytes(_proof.parse_proof(data)) == data
    with suppress(VerificationError):
        assert _proof.verify_proof(data, expected_pubkey=KEY).entry.seq == 2


def submission(data: bytes) -> None:
    with suppress(ValueError):
        parsed = protocol.parse_submission(data)
        assert bytes(parsed) == data
        assert parsed.note.text.startswith(bytes(_checkpoint.parse_checkpoint(parsed.note.text)))


def verifier_key(data: bytes) -> None:
    text = data.decode(errors="surrogateescape")
    with suppress(LitatoliError):
        assert str(_note.parse_verifier(text, _note.ED25519, "the key")).lower() == text.strip().lower()


READERS = {
    entry: (GOLDEN / "chain.jsonl").read_bytes().splitlines()[3],
    chain: (GOLDEN / "chain.jsonl").read_bytes(),
    receipt: (GOLDEN / "receipt.json").read_bytes(),
    proof: (GOLDEN / "entry-2.tlog-proof").read_bytes(),
    submission: b"old 1\n" + b"A" * 43 + b"=\n\n" + (GOLDEN / "witnessed-head").read_bytes(),
    verifier_key: str(_checkpoint.read_tree(GOLDEN / "chain.jsonl").verifier()).encode(),
}


def fuzz(data: bytes) -> None:
    """The first byte picks the reader."""
    if data:
        list(READERS)[data[0] % len(READERS)](data[1:])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(READERS.values()):
            Path(corpus, str(number)).write_bytes(bytes([number]) + seed)
        atheris.Setup([*sys.argv, corpus], fuzz)
        atheris.Fuzz()
