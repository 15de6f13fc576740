"""Finding runs on a chain. What is told here is what the chain says; the audit holds that to the BIM."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import islice

import msgspec

import litatoli
from nazelo_trust import _events as events
from nazelo_trust._errors import TrustError
from nazelo_trust._files import StrPath


class Run(msgspec.Struct):
    """One line of `nazelo-trust runs`."""

    run_id: str
    started: str
    outcome: str = "unfinished"
    """Once it is sealed, how the workload ended: `exited`, `signal`, `timeout` and so on."""
    exit_code: int | None = None
    mode: str | None = None
    bim: str | None = None
    allowed: int = 0
    denied: int = 0
    command: list[str] = []


def list_runs(log_file: StrPath, *, expected_pubkey: str | None = None) -> list[Run]:
    """The runs on a chain, oldest first. Raises VerificationError unless the chain verifies."""
    runs: dict[str, Run] = {}
    causes: dict[str, str] = {}
    for entry in litatoli.query(log_file, expected_pubkey=expected_pubkey):
        event = None
        with suppress(msgspec.ValidationError):
            event = events.read_event(entry)
        if event is None or entry.run_id is None:
            continue
        run = runs.setdefault(entry.run_id, Run(entry.run_id, entry.timestamp))
        match event:
            case events.Decision(verdict="ALLOW"):
                run.allowed += 1
            case events.Decision():
                run.denied += 1
            case events.Grant():
                run.mode, run.bim = event.mode, event.bim
            case events.Exec():
                run.command = event.argv
            case events.Destroy():
                causes[run.run_id] = event.cause
            case events.Seal() if run.exit_code is None:
                run.outcome, run.exit_code = causes.pop(run.run_id, "sealed"), event.exit_code
                run.denied += event.unsealed_denials
    return list(runs.values())


def first_entries(log_file: StrPath, run_id: str) -> list[litatoli.Entry]:
    """The start of a run, as far as an entry that names its BIM. Raises TrustError if there is no such run."""
    entries = list(islice(litatoli.query(log_file, run_id=run_id), 2))
    if not entries:
        raise TrustError(f"{log_file} holds no run {run_id}", hint="`nazelo-trust runs` lists the runs on a chain")
    return entries


def named_bim(entries: Iterable[litatoli.Entry]) -> str | None:
    """The id of the BIM that these entries name first."""
    naming = (entry for entry in entries if entry.event_type in (events.DECISION, events.GRANT))
    return next((str(entry.payload.get("bim")) for entry in naming), None)
