"""Did anything go out that was not allowed? What the enforcer reported, held to the ALLOWs and the BIM."""

from collections import Counter
from functools import lru_cache

import pimatika
from nazelo_trust import _events as events
from nazelo_trust._audit.decisions import Decisions
from nazelo_trust._audit.result import Check, Findings, counted


class Requests:
    """Each request that the gateway forwarded had an ALLOW of its kind before it, and its contract allows it."""

    def __init__(self, decisions: Decisions, findings: Findings) -> None:
        self._decisions = decisions
        self._findings = findings
        self._sent: Counter[tuple[str, int | None]] = Counter()
        self._forwarded = self._refused = 0

    def add(self, seq: int, row: events.Request) -> None:
        if row.reason and not row.sent_bytes:
            self._refused += row.count
            return
        self._forwarded += row.count
        if problem := self._problem(row):
            self._findings.add(f"{row.method} {row.target} {problem}", seq)

    def compare(self, seq: int, allowed: events.Allowed) -> None:
        """Counts that left out what the requests sent would hide it from the budget."""
        for count in allowed.destinations:
            if count.host is not None and count.protocol == "tcp":
                self._sent[count.host, count.port] -= count.bytes or 0
        for (host, port), excess in (+self._sent).items():
            self._findings.add(f"requests to {host}:{port} sent {counted(excess, 'byte')} more than were counted", seq)

    def check(self) -> Check:
        return self._findings.check(
            f"{counted(self._forwarded, 'request')} forwarded, none that the BIM refuses; {self._refused:,} refused"
        )

    def _problem(self, row: events.Request) -> str | None:
        target = _as_sent(row.target)
        allow = target and self._decisions.for_request(target, row.method, row.contract)
        if not target or not allow:
            return "was forwarded with no earlier ALLOW"
        self._sent[target.host, target.port] += row.sent_bytes
        # A request that was cut off states the body that it wanted to send, not the one that left.
        body_bytes = 0 if row.reason else row.body_bytes
        if row.truncated:
            target = allow.request.target
        reason = self._decisions.refusal(allow, target=target, payload_bytes=body_bytes)
        return reason and f"was forwarded, but the BIM refuses it: {reason}"


class Secrets:
    """Each secret went only to an allowed origin, under one of its own contracts."""

    def __init__(self, bim: pimatika.Bim, decisions: Decisions, findings: Findings) -> None:
        self._contracts = {secret.name: frozenset(secret.contracts) for secret in bim.secrets}
        self._decisions = decisions
        self._findings = findings
        self._uses = 0

    def add(self, seq: int, use: events.SecretUse) -> None:
        self._uses += use.count
        target = _as_sent(use.target)
        if use.contract not in self._contracts.get(use.name, ()):
            self._findings.add(f"the BIM gives contract {use.contract} no secret {use.name}", seq)
        elif not target or not self._decisions.for_destination(target.host, target.port, "tcp", use.contract):
            self._findings.add(f"{use.name} went to {use.target} with no earlier ALLOW under {use.contract}", seq)

    def check(self) -> Check:
        return self._findings.check(f"{counted(self._uses, 'use')} of a secret, none outside its contracts")


class Traffic:
    """Each destination that bytes were counted to has an ALLOW, and no contract sent more than its budget."""

    def __init__(self, bim: pimatika.Bim, decisions: Decisions, findings: Findings) -> None:
        self._budgets = {c.name: c.max_total_bytes for c in bim.contracts if c.max_total_bytes is not None}
        self._decisions = decisions
        self._findings = findings
        self._detail: str | None = None

    def add(self, seq: int, allowed: events.Allowed, grant: events.Grant) -> None:
        permits: dict[object, events.Permit] = {
            (p.address, p.port, p.protocol, name): p for p in grant.permits for name in (None, p.contract)
        }
        spent: Counter[str | None] = Counter()
        for count in allowed.destinations:
            if grant.mode == "direct":
                permit = permits.get((count.address, count.port, count.protocol, count.contract))
                problem = None if permit else "which has no permit, and so no ALLOW"
                # The kernel's `bytes` include headers and retransmissions, which no budget charges.
                charged = count.bytes if count.payload_bytes is None else count.payload_bytes
                spent[permit.contract if permit else None] += charged or 0
            else:
                problem = self._problem(count) if grant.mode == "proxy" else "in a run with no network"
                spent[count.contract] += max(count.bytes or 0, count.payload_bytes or 0)
            if problem:
                self._findings.add(f"{counted(count.bytes or 0, 'byte')} went to {count}, {problem}", seq)
        for name, budget in self._budgets.items():
            if spent[name] > budget:
                self._findings.add(f"contract {name} sent {spent[name]:,} bytes, over its budget of {budget:,}", seq)
        destinations = counted(len(set(map(str, allowed.destinations))), "destination")
        self._detail = f"{counted(spent.total(), 'byte')} sent to {destinations}, none without an ALLOW or over budget"

    def check(self) -> Check:
        if self._detail is None:
            return self._findings.check("the run did not seal both its grant and its counts", "skipped")
        return self._findings.check(self._detail)

    def _problem(self, count: events.Count) -> str | None:
        host = count.host or count.address
        allow = host and self._decisions.for_destination(host, count.port, count.protocol, count.contract)
        if not allow:
            return "which has no ALLOW" + (f" under contract {count.contract}" if count.contract else "")
        reason = count.address and self._decisions.refusal_at(allow, count.address)
        return f"at {count.address}, which the BIM refuses: {reason}" if reason else None


def _as_sent(url: str) -> pimatika.Target | None:
    """A target with its path as the server received it, which may be one that `parse_target` refuses."""
    scheme, _, rest = url.partition("://")
    authority, _, path = rest.partition("/")
    origin = _origin(f"{scheme}://{authority}")
    return origin and origin._replace(path=f"/{path}")


@lru_cache(maxsize=1024)
def _origin(url: str) -> pimatika.Target | None:
    try:
        return pimatika.parse_target(url)
    except pimatika.PimatikaError:
        return None
