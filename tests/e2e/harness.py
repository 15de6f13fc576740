"""Drives the installed commands as a person would: keys, a signed BIM, a run, its chain and its audit."""

import functools
import json
import os
import pickle
import re
import subprocess
import sys
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

from typer.testing import CliRunner

import pimatika
from nazelo_trust._cli.app import app
from tests.needs import need_program

KEY_FILES = {"LITATOLI_KEY_FILE": "signing.key", "LITATOLI_ED25519_KEY_FILE": "ed25519.key"}
CLIENTS = Path(__file__).with_name("clients")
PYTHON = "/usr/bin/python3"
"""The system's interpreter: a sandbox sees it with no `read_only` line."""


def contract(target, *methods, **fields):
    """A usage contract, named after its target unless `name` is given."""
    name = re.sub(r"[^a-z0-9]+", "-", target.lower()).strip("-")
    required = {"name": name, "target": target, "purpose": "testing", "data_class": "public"}
    return required | ({"allowed_methods": list(methods)} if methods else {}) | fields


def bim(*contracts, **sections):
    return {"intent_profile": {"usage_contracts": list(contracts)}, **sections}


def argv(command):
    """A string is a shell script."""
    return ["sh", "-c", command] if isinstance(command, str) else list(command)


class Operator:
    """An account with keys in their default place. Its BIMs and its chain lie in its home, outside the workspace."""

    def __init__(self, account):
        need_program("bwrap")
        self.account = account
        self.chain = account.home / "chain.jsonl"
        self.public_key, keys = _keys()
        self.keys = account.home / ".config/litatoli"
        for name, content in keys.items():
            account.write(self.keys / name, content, 0o600)

    def sign(self, document):
        """Sign a BIM, given as data or as text. Returns the file."""
        text = document if isinstance(document, str) else json.dumps(document, indent=2)
        signed = pimatika.sign_bim(text.encode(), self.keys / "ed25519.key")
        return self.account.write(self.account.home / f"bim-{uuid.uuid4().hex}.signed.yaml", signed)

    def control(self, command, **options):
        """Run `command` with no sandbox."""
        return self.account.run(argv(command), **options)

    def run(self, document, command, *flags, audit=True, **options):
        """`nazelo-trust run FLAGS -- COMMAND`, with the options of `Account.run`. A sealed run must pass its audit."""
        run = Run(self, document)
        done = self.account.run(run.command_line(command, flags), **options)
        run.end(done.returncode, done.stdout, done.stderr, audit=audit)
        return run

    @contextmanager
    def running(self, document, command, *flags, audit=True, **options):
        """As `run`, while the test acts too. Leaving closes the workload's stdin and waits for the end."""
        run = Run(self, document)
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE) | {"text": True}
        with self.account.popen(run.command_line(command, flags), **pipes | options) as run.process:
            try:
                yield run
                stdout, stderr = run.process.communicate(timeout=60)
            finally:
                run.process.kill()
        run.end(run.process.returncode, stdout, stderr, audit=audit)

    @contextmanager
    def probing(self, document, *flags, **options):
        """As `running`, with clients/probe.py as the workload. Yields its functions, called inside, and the run."""
        command = [PYTHON, "-IS", self.install("probe.py")]
        with self.running(document, command, *flags, text=False, **options) as run:
            yield Inside(run.process), run
        run.stderr = run.stderr.decode()

    def install(self, client):
        """Copy a file of clients/ into the workspace."""
        return self.account.write(client, (CLIENTS / client).read_bytes())


class Inside:
    """Calls the functions of clients/probe.py in a sandbox, and raises what they raise."""

    def __init__(self, process):
        self._process = process

    def __getattr__(self, function):
        return functools.partial(self._call, function)

    def _call(self, function, *arguments, **options):
        pickle.dump((function, arguments, options), self._process.stdin)
        self._process.stdin.flush()
        assert self._process.stdout.peek(1), f"the run has ended:\n{self._process.stderr.read().decode()}"
        outcome = pickle.load(self._process.stdout)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome


class Run:
    """One run. `returncode`, `stdout` and `stderr` are there once it has ended; the chain can be read at any time."""

    def __init__(self, operator, document):
        self.operator = operator
        self.bim = document if isinstance(document, Path) else operator.sign(document)
        self.run_id = f"RUN-{uuid.uuid4().hex[:12]}"
        self.receipt = operator.account.home / f"{self.run_id}.receipt.json"
        self.returncode = self.stdout = self.stderr = None

    def __repr__(self):
        return f"<{self.run_id} exit={self.returncode} stdout={self.stdout!r:.2000} stderr={self.stderr!r:.4000}>"

    def command_line(self, command, flags=()):
        return ["nazelo-trust", "run", *self._evidence(), *map(str, flags), "--", *argv(command)]

    def end(self, returncode, stdout, stderr, *, audit):
        self.returncode, self.stdout, self.stderr = returncode, stdout, stderr
        if audit and self.payloads("nazelo.run.sealed"):
            # The command itself, but in this process: starting it anew would cost more than most runs do.
            verified = CliRunner().invoke(app, self._verify_arguments(), catch_exceptions=False)
            assert verified.exit_code == 0, f"{self} fails its audit:\n{verified.output}"

    def peak_memory_mib(self):
        """The most that the supervisor has held so far."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) / 1024

    def verify(self):
        return self.operator.account.run(["nazelo-trust", *self._verify_arguments()])

    def _verify_arguments(self):
        return ["verify", *map(str, self._evidence()), "--expected-pubkey", self.operator.public_key]

    def _evidence(self):
        return [
            "--bim",
            self.bim,
            "--log-file",
            self.operator.chain,
            "--run-id",
            self.run_id,
            "--receipt",
            self.receipt,
        ]

    @property
    def entries(self):
        """This run's entries, as the file holds them."""
        lines = self.operator.chain.read_bytes().split(b"\n")[:-1] if self.operator.chain.exists() else []
        return [entry for entry in map(json.loads, lines) if entry["run_id"] == self.run_id]

    def payloads(self, event_type):
        return [entry["payload"] for entry in self.entries if entry["event_type"] == event_type]

    def rows(self, event_type, field):
        """The items of a batched event, across its entries."""
        return [row for payload in self.payloads(event_type) for row in payload[field]]

    @property
    def decisions(self):
        return self.payloads("PIMATIKA_EGRESS_DECISION")

    @property
    def allows(self):
        """The targets of the sealed ALLOWs."""
        return {decision["target"] for decision in self.decisions if decision["verdict"] == "ALLOW"}

    @property
    def denials(self):
        """The (reason, target) of the sealed DENYs."""
        return {(each["reason"], each["target"]) for each in self.decisions if each["verdict"] == "DENY"}

    @property
    def requests(self):
        return self.rows("sandbox.egress.requests", "requests")

    @property
    def allowed(self):
        return self.rows("sandbox.egress.allowed", "destinations")

    @property
    def blocked(self):
        return self.rows("sandbox.network.blocked", "destinations")


@functools.cache
def _keys():
    """One public key, and the contents of the key files, for each test process."""
    litatoli = Path(sys.executable).with_name("litatoli")
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {variable: f"{folder}/{name}" for variable, name in KEY_FILES.items()}
        subprocess.run([litatoli, "keygen"], env=environment, check=True, capture_output=True)
        public_key = subprocess.check_output([litatoli, "export-pubkey"], env=environment, text=True).strip()
        return public_key, {name: Path(folder, name).read_bytes() for name in KEY_FILES.values()}
