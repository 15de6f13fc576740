"""Turning the launcher's reports of exec attempts into events."""

import os
from collections import Counter
from typing import Any, NamedTuple

from nazelo._jail.paths import text
from nazelo._journal import Journal

REASON = "EXECUTABLE_NOT_ALLOWED"
MAX_ITEMISED_BYTES = 16 * 1024 * 1024
"""Of each kind of event, per run. Later attempts are only counted, by program."""
MAX_FOLDED_PROGRAMS = 1000
_ITEM_BYTES = 100


class Attempt(NamedTuple):
    pid: int
    refused: bool
    path: str
    programs: tuple[str, ...]
    """The real paths of the file and its interpreters, up to the one refused. Empty if it names no executable."""
    argv: list[str]
    truncated: bool

    @classmethod
    def parse(cls, fields: list[bytes]) -> "Attempt":
        pid, refused, path, count, *rest, whole = map(text, fields)
        return cls(int(pid), refused == "1", path, tuple(rest[: int(count)]), rest[int(count) :], whole == "0")


class ExecLog:
    def __init__(self, journal: Journal) -> None:
        self.last: Attempt | None = None
        self._journal = journal
        self._itemised_bytes: Counter[bool] = Counter()
        self._folded: dict[bool, Counter[tuple[str, ...]]] = {False: Counter(), True: Counter()}

    def add(self, fields: list[bytes]) -> None:
        self.last = attempt = Attempt.parse(fields)
        refused = attempt.refused
        if self._itemised_bytes[refused] < MAX_ITEMISED_BYTES:
            size = _size(fields)
            self._itemised_bytes[refused] += size
            item = {"path": attempt.path, "argv": attempt.argv, "pid": attempt.pid, "truncated": attempt.truncated}
            self._note(refused, attempt.programs, item, size)
        else:
            folded = self._folded[refused]
            folded[attempt.programs if attempt.programs in folded or len(folded) < MAX_FOLDED_PROGRAMS else ()] += 1

    def close(self) -> None:
        for refused, folded in self._folded.items():
            for programs, count in folded.items():
                path = programs[0] if programs else ""
                item: dict[str, Any] = {"path": path, "argv": [], "pid": None, "truncated": True, "count": count}
                self._note(refused, programs, item, 2 * _size([*map(os.fsencode, programs)]))
            folded.clear()

    def _note(self, refused: bool, programs: tuple[str, ...], item: dict[str, Any], size: int) -> None:
        item |= {"resolved": programs[0] if programs else None, "interpreters": list(programs[1:])}
        if refused:
            item["reason"] = REASON
        self._journal.note("sandbox.process.denied" if refused else "sandbox.process.exec", "execs", item, size)


def _size(fields: list[bytes]) -> int:
    return _ITEM_BYTES + 3 * len(fields) + sum(map(len, fields))
