"""Observed traffic, folded into the few contracts that a BIM lacks for it."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from pimatika._bim import Bim
from pimatika._propose import common_prefix, contract_for, name_for, prefix_for, with_headroom
from pimatika._rules import PLACEHOLDER, Contract
from pimatika._target import Target

MAX_PREFIXES = 8
"""For one origin. A job that uses more gets the whole origin."""
_SMALLEST_TOTAL_KB = 16


class Amendments(NamedTuple):
    """What a BIM needs, as keys and values of contracts."""

    changed: dict[str, dict[str, Any]]
    """By the name of an existing contract: limits to set, and methods to add."""
    added: list[dict[str, Any]]


@dataclass
class _Use:
    prefix: str
    methods: set[str]
    payload_bytes: int

    def absorb(self, other: "_Use") -> None:
        self.prefix = common_prefix(self.prefix, other.prefix)
        self.methods |= other.methods
        self.payload_bytes = max(self.payload_bytes, other.payload_bytes)


class Traffic:
    """Memory grows with the origins and not with the requests. `fixed` names contracts that may not be changed."""

    def __init__(self, bim: Bim, fixed: frozenset[str]) -> None:
        self._index = bim._index
        self._changeable = self._index.everything & ~self._index.set_of(fixed)
        self._unreviewed = self._index.set_of(c.name for c in bim.contracts if c.purpose.startswith(PLACEHOLDER))
        self._uses: dict[Target, dict[str, _Use]] = defaultdict(dict)
        self._connections: set[Target] = set()
        self._payloads: Counter[Contract] = Counter()
        self._origins: dict[Contract, set[Target]] = defaultdict(set)
        self._totals: Counter[Target] = Counter()

    def add_request(self, origin: Target, path: str, method: str, payload_bytes: int) -> None:
        index = self._index
        fitting = index.covering_origin(origin) & (index.methods.get(method, 0) | index.uninspected)
        fitting &= index.covering_path(path)
        if live := fitting & index.carrying(payload_bytes) or fitting & self._changeable:
            contract = index.first(live)
            self._origins[contract].add(_endpoint(origin))
            self._payloads[contract] = max(self._payloads[contract], payload_bytes)
            return
        use = _Use(prefix_for(path), {method}, payload_bytes)
        uses = self._uses[origin]
        folder = _folder(use.prefix)
        # An earlier draft may have taken an id for a steady name. What it shares with this run's path is steady.
        for earlier in index.each(index.covering_origin(origin) & index.methods.get(method, 0) & self._unreviewed):
            if _folder(earlier.target.path) == folder:
                use.prefix = common_prefix(use.prefix, earlier.target.path)
        uses.setdefault(folder, use).absorb(use)
        if len(uses) > MAX_PREFIXES:
            whole = _Use("/", set(), 0)
            for each in uses.values():
                whole.absorb(each)
            self._uses[origin] = {"": whole}

    def add_connection(self, origin: Target) -> None:
        if live := self._index.covering_origin(origin) & self._index.uninspected:
            self._origins[self._index.first(live)].add(_endpoint(origin))
        else:
            self._connections.add(origin)

    def add_total(self, target: Target, sent_bytes: int) -> None:
        self._totals[_endpoint(target)] += sent_bytes

    def amendments(self) -> Amendments:
        changed: dict[str, dict[str, Any]] = defaultdict(dict)
        added = []
        names = set(self._index.named)
        payloads, origins = self._payloads.copy(), {c: set(each) for c, each in self._origins.items()}
        for target, use in self._lacking():
            if same := self._same_target(target, use):
                changed[same.name]["allowed_methods"] = sorted(use.methods - same.methods)
                payloads[same] = max(payloads[same], use.payload_bytes)
                origins.setdefault(same, set()).add(_endpoint(target))
                continue
            names.add(name := name_for(target, names))
            contract = contract_for(target, name, use.methods)
            if "CONNECT" not in use.methods:
                contract["max_payload_kb"] = with_headroom(use.payload_bytes)
            if total := self._totals[_endpoint(target)]:
                contract["max_total_kb"] = with_headroom(total, at_least_kb=_SMALLEST_TOTAL_KB)
            added.append(contract)
        for old, endpoints in origins.items():
            total = sum(self._totals[endpoint] for endpoint in endpoints)
            if old.max_payload_bytes is not None and payloads[old] > old.max_payload_bytes:
                changed[old.name]["max_payload_kb"] = with_headroom(payloads[old])
            if old.max_total_bytes is not None and total > old.max_total_bytes:
                changed[old.name]["max_total_kb"] = with_headroom(total)
        return Amendments(changed, added)

    def _lacking(self) -> Iterator[tuple[Target, _Use]]:
        """Each new use that no other new use covers."""
        for origin in sorted({*self._connections, *self._uses}, key=lambda each: (each.host, each.port, each.scheme)):
            if _endpoint(origin) != origin and _endpoint(origin) in self._connections:
                continue
            if origin in self._connections:
                yield origin, _Use("/", {"CONNECT"}, 0)
                continue
            whole = self._uses[origin].get("")
            for _, use in sorted(self._uses[origin].items()):
                if whole is None or use is whole or not _within(use, whole):
                    yield origin._replace(path=use.prefix), use

    def _same_target(self, target: Target, use: _Use) -> Contract | None:
        if "CONNECT" in use.methods:
            return None
        candidates = self._index.each(self._index.covering_origin(target) & self._changeable & ~self._index.uninspected)
        return next((contract for contract in candidates if contract.target == target), None)


def _folder(prefix: str) -> str:
    return prefix.split("/")[1]


def _within(use: _Use, whole: _Use) -> bool:
    return use.methods <= whole.methods and with_headroom(use.payload_bytes) <= with_headroom(whole.payload_bytes)


def _endpoint(target: Target) -> Target:
    """What an enforcer counts bytes by."""
    return Target("udp" if target.scheme == "udp" else "tcp", target.host, target.port)
