"""People with keys, chains, and a signer that will sign anything."""

import os
import subprocess
import sys
import threading
from pathlib import Path
from unittest import mock

import pytest
from blake3 import blake3

import litatoli
from litatoli import Chain, Event, VerificationError, _checkpoint
from litatoli._witness.protocol import Submission

LITATOLI = str(Path(sys.executable).with_name("litatoli"))
_ENVIRONMENT = threading.Lock()  # Threads that load keys would undo each other's variables.


class Person:
    """Someone with a folder and, unless `keygen` is off, keys in it."""

    def __init__(self, folder, *, keygen=True):
        folder.mkdir(exist_ok=True)
        self.folder = folder
        self.blake3_file, self.ed25519_file = folder / "keys/signing.key", folder / "keys/ed25519.key"
        self.variables = {
            "LITATOLI_KEY_FILE": str(self.blake3_file),
            "LITATOLI_ED25519_KEY_FILE": str(self.ed25519_file),
        }
        if keygen:
            with self.acting():
                litatoli.generate_keys()

    def acting(self):
        return mock.patch.dict(os.environ, self.variables)

    @property
    def keys(self):
        with _ENVIRONMENT, self.acting():
            return litatoli.load_keys()

    @property
    def pubkey(self):
        return self.keys.public_key

    @property
    def environment(self):
        return {**os.environ, **self.variables}

    def run(self, *arguments, status=0, **options):
        """Run `litatoli`, which must exit with `status` and print no traceback."""
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "timeout": 60, **options}
        done = subprocess.run([LITATOLI, *map(str, arguments)], cwd=self.folder, env=self.environment, **options)
        assert "Traceback" not in str(done.stderr), done.stderr
        assert done.returncode == status, (done.stdout, done.stderr)
        return done

    def append(self, path, count, *, run_id="run", event_type="step"):
        with Chain(path, self.keys) as chain:
            return chain.append_many(Event(event_type, {"n": n, "text": "café"}, run_id) for n in range(count))


def read_lines(path):
    return path.read_bytes().splitlines()


def write_lines(path, lines):
    path.touch()
    with path.open("r+b") as file:  # Emptying a file first makes ext4 sync it, which slows the property tests.
        file.writelines(line + b"\n" for line in lines)
        file.truncate()
    return path


def signed_again(line, keys):
    """An edited line with both signatures renewed, as docs/chain-format.md describes them."""
    body = line[: line.rindex(b',"blake3_signature":')]
    head = keys.keyed_hash(b"litatoli/entry/v1\0" + body)
    unsigned = body + b',"blake3_signature":"%s","ed25519_signature":""}' % head.encode()
    return unsigned[:-2] + keys.signer.sign(b"litatoli/entry/v1\0" + unsigned).hex().encode() + b'"}'


def line_after(previous, keys, *, payload=b"{}", event_type=b"step", timestamp=b"2099-01-01T00:00:00.000000Z"):
    """A well signed successor of the line `previous`, whatever it holds."""
    seq = int(previous.split(b'"seq":')[1].split(b",")[0]) + 1
    body = b'{"v":1,"seq":%d,"timestamp":"%s","run_id":"run","event_type":"%s","payload":%s' % (
        seq,
        timestamp,
        event_type,
        payload,
    )
    link = f',"prev_hash":"{blake3(previous).hexdigest()}","pubkey":"{keys.public_key}","blake3_signature":'
    return signed_again(body + link.encode(), keys)


def submission(path, person, old_size):
    tree = _checkpoint.read_tree(path, watch_seq=old_size)
    note = _checkpoint.sign_checkpoint(tree.checkpoint(), person.keys.signer)
    return Submission(old_size, tree.consistency_proof(), note)


def verdict(path, **options):
    """The cause and line of a failure, on which both modes must agree."""
    found = []
    for fast in False, True:
        with pytest.raises(VerificationError) as caught:
            litatoli.verify_chain(path, fast=fast, **options)
        found.append((caught.value.cause, caught.value.line))
    assert found[0] == found[1]
    return found[0]


def verified(path, **options):
    """The report, on which both modes must agree."""
    report = litatoli.verify_chain(path, **options)
    assert litatoli.verify_chain(path, fast=True, **options) == report
    return report
