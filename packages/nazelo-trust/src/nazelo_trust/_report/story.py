"""What a report tells about a run, gathered during its audit and bounded however long the run was."""

import shlex
from collections import Counter
from collections.abc import Hashable
from datetime import datetime
from typing import Generic, Literal, NamedTuple, TypeVar

import msgspec

import litatoli
from nazelo_trust import _events as events
from nazelo_trust._audit.result import clip, counted

MAX_ROWS = 100
MAX_BARS = 20
MAX_MOMENTS = 15
"""Of each kind, so that a long stream of requests crowds no denial out of the timeline."""
MAX_TEXT = 300

Row = TypeVar("Row", bound=Hashable)
Tone = Literal["plain", "allowed", "denied"]


class Table(Generic[Row]):
    """Equal rows with their count. Once it is full, new rows are only counted."""

    def __init__(self) -> None:
        self.rows: Counter[Row] = Counter()
        self.omitted = 0

    def add(self, row: Row, count: int = 1) -> None:
        if row in self.rows or len(self.rows) < MAX_ROWS:
            self.rows[row] += count
        else:
            self.omitted += count

    @property
    def total(self) -> int:
        return self.rows.total() + self.omitted


class Moment(NamedTuple):
    """A line of the timeline. `seconds` counts from the run's first entry."""

    seconds: float
    tone: Tone
    label: str
    text: str = ""


class Bar(NamedTuple):
    """The bytes of one destination. None is "not observed"."""

    destination: str
    sent: int
    received: int | None


class Story:
    """An `Observer` of the audit, so it sees exactly the entries that were verified."""

    def __init__(self) -> None:
        self.started: datetime | None = None
        self.signer: str | None = None
        self.grant: events.Grant | None = None
        self.exec: events.Exec | None = None
        self.ending: events.Destroy | None = None
        self.output: events.Output | None = None
        self.bars: list[Bar] | None = None
        self.timeline: list[Moment] = []
        self.omitted_moments = 0
        self.denials: Table[tuple[str, str, str, str]] = Table()
        self.blocked: list[events.Count] = []
        self.omitted_blocked = 0
        self.requests: Table[tuple[str, str, str]] = Table()
        self.programs: Table[tuple[str, str]] = Table()
        self.refused_programs: Table[tuple[str, str, str]] = Table()
        self.secrets: Table[tuple[str, str, str]] = Table()
        self._moments: Counter[tuple[str, Tone]] = Counter()

    def add(self, entry: litatoli.Entry, event: msgspec.Struct | None) -> None:
        time = datetime.fromisoformat(entry.timestamp)
        self.started, self.signer = self.started or time, entry.pubkey
        told = self._keep(event)
        if told is None:
            return
        tone, label, text = told
        self._moments[entry.event_type, tone] += 1
        if self._moments[entry.event_type, tone] > MAX_MOMENTS:
            self.omitted_moments += 1
        else:
            self.timeline.append(Moment((time - self.started).total_seconds(), tone, label, _short(text)))

    @property
    def refusals(self) -> int:
        """Denials that were decided, and refused programs. Direct mode blocks without deciding, and that counts too."""
        undecided = len(self.blocked) + self.omitted_blocked if self.grant and self.grant.mode == "direct" else 0
        return max(self.denials.total, undecided) + self.refused_programs.total

    def facts(self) -> list[tuple[str, str]]:
        """The run's circumstances by name, as far as it sealed them."""
        grant, ending = self.grant, self.ending
        facts = {
            "Started": self.started and f"{self.started:%Y-%m-%d %H:%M:%S} UTC",
            "Ended by": ending and ending.cause,
            "Limits hit": ending and ", ".join(ending.limits_hit),
            "Workspace": self.exec and self.exec.cwd,
            "Network": grant and grant.mode,
            "Service": grant and grant.context.service,
            "Declared purpose": grant and grant.context.purpose,
            "Declared data class": grant and grant.context.data_class,
            "Secrets granted": grant and ", ".join(grant.secrets),
            "BIM": grant and grant.bim,
            "Filter": grant and grant.filter,
            "Signed by": self.signer,
        }
        return [(name, _short(str(value))) for name, value in facts.items() if value]

    def _keep(self, event: msgspec.Struct | None) -> tuple[Tone, str, str] | None:
        """Keep what the tables need of `event`, and return its line of the timeline if it has one."""
        match event:
            case events.Decision():
                return self._decided(event)
            case events.Create():
                return "plain", f"Sandbox created in {event.mode} mode", ""
            case events.Grant():
                self.grant = event
                names = ", ".join(contract.name for contract in event.contracts)
                return "plain", f"{counted(len(event.contracts), 'contract')} granted", names
            case events.Exec():
                self.exec = event
                return "plain", "Command started", shlex.join(event.argv)
            case events.Requests():
                for row in event.requests:
                    outcome = row.reason or str(row.status or "no answer")
                    self.requests.add(
                        (_short(row.method or ""), _short(row.target or "other targets"), _short(outcome)), row.count
                    )
                return "plain", counted(sum(row.count for row in event.requests), "request"), ""
            case events.SecretUses():
                for use in event.uses:
                    self.secrets.add((_short(use.name), _short(use.contract), _short(use.target)), use.count)
                return "plain", "Secret used", ", ".join(sorted({use.name for use in event.uses}))
            case events.Executions():
                return self._started([each for each in event.execs if each.resolved])
            case events.RefusedExecutions():
                for each in event.execs:
                    self.refused_programs.add((*_program(each), _short(each.reason or "")), each.count)
                return "denied", "Program refused", _paths(event.execs)
            case events.Blocked():
                largest = sorted(event.destinations, key=lambda count: (-(count.bytes or 0), -(count.attempts or 0)))
                self.blocked, self.omitted_blocked = largest[:MAX_ROWS], len(largest[MAX_ROWS:])
            case events.Allowed():
                self.bars = _bars(event.destinations)
            case events.Destroy():
                self.ending = event
                return "plain", f"Sandbox destroyed, exit {event.exit_code}", ", ".join(event.limits_hit)
            case events.Output():
                self.output = event
            case events.Seal():
                self.denials.omitted += event.unsealed_denials
                return "plain", "Run sealed", ""
        return None

    def _decided(self, decision: events.Decision) -> tuple[Tone, str, str]:
        asked = f"{decision.method or ''} {decision.target}".strip()
        if decision.verdict == "ALLOW":
            return "allowed", "Allowed", asked
        texts = decision.reason, decision.method, decision.target, decision.contract
        reason, method, target, contract = (_short(text or "") for text in texts)
        self.denials.add((reason, method, target, contract))
        return "denied", "Denied", asked

    def _started(self, executions: list[events.Execution]) -> tuple[Tone, str, str] | None:
        for each in executions:
            self.programs.add(_program(each), each.count)
        started = sum(each.count for each in executions)
        return ("plain", f"{counted(started, 'program')} started", _paths(executions)) if started else None


def _bars(counts: list[events.Count]) -> list[Bar]:
    """The busiest destinations, and the rest as one."""
    sent: Counter[str] = Counter()
    received: Counter[str] = Counter()
    for count in counts:
        sent[str(count)] += count.bytes or 0
        received[str(count)] += count.received_bytes or 0
    seen = any(count.received_bytes is not None for count in counts)
    names = sorted(sent, key=lambda name: -sent[name] - received[name])
    groups = [(_short(name), [name]) for name in names[:MAX_BARS]]
    if rest := names[MAX_BARS:]:
        groups.append((counted(len(rest), "other destination"), rest))
    return [
        Bar(label, sum(sent[name] for name in group), sum(received[name] for name in group) if seen else None)
        for label, group in groups
    ]


def _program(execution: events.Execution) -> tuple[str, str]:
    """The file that ran, or the one that was refused, which may be a script's interpreter; and the arguments."""
    path = execution.interpreters[-1] if execution.reason and execution.interpreters else execution.resolved
    return _short(path or execution.path), _short(shlex.join(execution.argv))


def _paths(executions: list[events.Execution]) -> str:
    return ", ".join(dict.fromkeys(each.path.rpartition("/")[2] for each in executions))


def _short(text: str) -> str:
    return clip(text, MAX_TEXT)
