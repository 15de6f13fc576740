"""The second of the two things that a caller plugs in: who receives what the enforcer did and saw."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Protocol


class Event(NamedTuple):
    """One observation. The payload is JSON data whose strings are valid Unicode; it holds no float."""

    type: str
    payload: dict[str, Any]


class Sink(Protocol):
    """Called from several threads. An exception stops the workload."""

    def record(self, events: Sequence[Event]) -> None:
        """Keep `events`, in order, before returning."""


class Count(NamedTuple):
    """What one observer saw go to, or be refused for, one destination. None is "not observed"."""

    address: str | None
    port: int | None
    protocol: str | None
    packets: int | None
    bytes: int | None
    observer: Literal["kernel", "gateway"]
    host: str | None = None
    contract: str | None = None
    payload_bytes: int | None = None
    """The part of `bytes` that was charged to `contract`: no IP, TCP or UDP header, and no retransmission."""
    received_bytes: int | None = None
    attempts: int | None = None
    """Connections, requests or look-ups, where the gateway counted those."""
    reason: str | None = None

    def __str__(self) -> str:
        place = self.host or self.address or "other destinations"
        if self.port is not None:
            place = f"[{place}]:{self.port}" if ":" in place else f"{place}:{self.port}"
        amounts = {"packet": self.packets, "attempt": self.attempts, "byte": self.bytes}
        seen = ", ".join(f"{n} {unit}{'' if n == 1 else 's'}" for unit, n in amounts.items() if n)
        return " ".join(filter(None, (place, self.protocol, self.reason, f"({self.observer}: {seen or 'no bytes'})")))


class Tally(NamedTuple):
    """A network's final counts. A `Count` with neither address nor host holds what could not be told apart."""

    blocked: list[Count]
    allowed: list[Count]
