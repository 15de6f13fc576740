"""One user with one chain, one server, and the checks that hold the first against the second."""

import json
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import litatoli
import nazelo_trust
from lab import Lab, Nginx

HOST = "nginx.example.com"
KINDS = ("inspected", "inspected as root", "tunnel", "tunnel as root", "direct")
PROCESS = {"allowed_executables": ["/usr/bin/"], "max_processes": 64, "max_memory_mb": 1024, "timeout_s": 1200}


class Site:
    def __init__(self, lab: Lab, chain: Path) -> None:
        self.lab, self.chain = lab, chain
        self.user = lab.user()
        self.sudo = self.user.sudo()
        self._access_log = (Nginx(lab, [HOST]).folder / "access.jsonl").open()
        self.public_key = self.user.run(["litatoli", "keygen"], check=True).stdout.strip()
        self._bims = {method: self._sign(method) for method in ("GET", "CONNECT")}
        self._workload = self.user.write("workload.py", Path(__file__).with_name("workload.py").read_bytes())
        self.environment = {"TMPDIR": str(self.user.mkdir("../tmp"))}
        self.failed = False

    def check(self, claim: str, holds: bool, otherwise: object = "") -> None:
        print(f"ok    {claim}" if holds else f"FAIL  {claim}: {str(otherwise)[:2000]}", flush=True)
        self.failed |= not holds

    def bim(self, kind: str) -> Path:
        return self._bims["GET" if kind.startswith("inspected") else "CONNECT"]

    def start(self, kind: str, run_id: str, command: list[str | Path]) -> subprocess.Popen[str]:
        account = self.sudo if kind == "direct" or kind.endswith("as root") else self.user
        flags = ["--bim", self.bim(kind), "--log-file", self.chain, "--run-id", run_id]
        flags += ["--network", "direct" if kind == "direct" else "proxy"]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        return account.popen(["nazelo-trust", "run", *flags, "--", *command], env=self.environment, text=True, **pipes)

    def work(self, kind: str, name: str, host: str, count: int) -> str:
        """Run a function of workload.py, check its status, memory and audit, and return its `run_id`."""
        run_id = f"{name}, {kind}"
        with self.start(kind, run_id, ["/usr/bin/python3", self._workload, name, host, str(count)]) as process:
            process.stdout.readline()
            peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            _, errors = process.communicate()
        self.check(f"{run_id}: all {count:,} went as they should", process.returncode == 0, errors)
        mebibytes = int(peak[1]) // 1024 if peak else 0
        # OpenSSL's memory for each open session is the stated exception to the 80 MiB.
        sessions = count if (name, kind) == ("connections", "inspected") else 0
        self.check(f"{run_id}: the supervisor's peak was {mebibytes} MiB", 0 < mebibytes <= max(80, 55 + sessions / 40))
        audit = self.audit(kind, run_id)
        self.check(f"{run_id}: passes its audit", audit.ok, audit)
        return run_id

    def audit(self, kind: str, run_id: str) -> nazelo_trust.Audit:
        return nazelo_trust.audit(self.chain, run_id=run_id, bim=self.bim(kind), expected_pubkey=self.public_key)

    def rows(self, event_type: str, field: str, run_id: str | None = None) -> Iterator[tuple[str, dict[str, Any]]]:
        """The sealed rows of one kind, each with its `run_id`."""
        for entry in litatoli.query(self.chain, run_id=run_id, event_type=event_type, expected_pubkey=self.public_key):
            yield from ((entry.run_id, row) for row in entry.payload[field])

    def served(self) -> Iterator[dict[str, Any]]:
        """What nginx has logged since the last call."""
        return map(json.loads, self._access_log)

    def _sign(self, method: str) -> Path:
        contract = {"name": "nginx", "target": f"https://{HOST}", "purpose": "soak", "data_class": "public"}
        contracts = [contract | {"allowed_methods": [method], "max_total_kb": 1_000_000}]
        draft = self.user.write(
            f"{method}.json", json.dumps({"intent_profile": {"usage_contracts": contracts}, "process": PROCESS})
        )
        self.user.run(["pimatika-cli", "sign-bim", draft], check=True)
        return draft.with_suffix(".signed.json")
