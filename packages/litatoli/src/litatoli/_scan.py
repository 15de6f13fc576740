"""Reading a chain as evidence: a fixed prefix of the file, checked block by block in flat memory."""

import fcntl
import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import Self

from litatoli import _entry
from litatoli._block import Block, Depth, Sound, check_block
from litatoli._entry import Entry
from litatoli._errors import VerificationError
from litatoli._files import StrPath, explained, locked, open_to_read
from litatoli._keys import Keys
from litatoli._lines import blocks, read_block, read_tail, split_lines

Progress = Callable[[int, int], None]
"""Told the bytes checked so far, and the bytes in all."""

_MAX_THREADS = 16
_MAX_PENDING_BYTES = 8 * 1024 * 1024


class Scan:
    """The whole lines that a chain file had when this was made. What is appended later plays no part."""

    def __init__(self, path: StrPath, *, keys: Keys | None = None, progress: Progress | None = None) -> None:
        self.path = path
        self.last_line = 0
        self.pubkeys: list[str] = []
        self.clock_steps = 0
        self.first_clock_step = 0
        self._last: Entry | None = None
        self._next_line = 1
        self.keys = keys
        self._progress = progress
        with explained("read", path), ExitStack() as opened:
            self._fd = open_to_read(path)
            opened.callback(os.close, self._fd)
            with locked(self._fd, fcntl.LOCK_SH):
                self.tail = read_tail(self._fd)
            opened.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._fd)

    def verified_blocks(self, depth: Depth) -> Iterator[Sound]:
        """Each block, once it is known to be sound. Raises VerificationError for the first line that is not."""
        in_turn = (check_block(block, self._last, self.keys, depth) for block in self._blocks())
        with explained("read", self.path):
            for sound in self._checked_in_parallel() if depth == "signatures" else in_turn:
                self._last, self.last_line = sound.entries[-1], sound.block.numbers[-1]
                self.pubkeys += sound.new_pubkeys
                self.clock_steps += len(sound.clock_steps)
                self.first_clock_step = self.first_clock_step or next(iter(sound.clock_steps), 0)
                if self._progress:
                    self._progress(sound.block.offset + sound.block.length, self.tail.end)
                yield sound

    def reread(self, offset: int, length: int) -> bytes:
        with explained("read", self.path):
            return read_block(self._fd, offset, length)

    def last_entry(self, expected_pubkey: str | None) -> Entry:
        """After the last block: the last entry, which `expected_pubkey` must have signed."""
        if self._last is None:
            if self.tail.torn:
                raise self.torn_error()
            raise VerificationError("the chain is empty: no signed entry is there to verify", cause="empty")
        if expected_pubkey is not None and self._last.pubkey != expected_pubkey:
            retired = expected_pubkey in self.pubkeys
            raise VerificationError(
                f"unknown key: {self._last.pubkey} signed the last entry, not {expected_pubkey}",
                cause="unknown_key",
                line=self.last_line,
                hint="the expected key handed the chain over; confirm the new key with its owner" if retired else None,
            )
        return self._last

    def torn_error(self) -> VerificationError:
        return VerificationError(
            f"the last line is torn: {len(self.tail.torn)} bytes of an interrupted write follow "
            f"{self._last.seq if self._last else 0} sound entries",
            cause="torn",
            line=self._next_line,
            hint="the next append sets it aside, and seals that it did",
        )

    def _blocks(self) -> Iterator[Block]:
        seq = 1
        for offset, length, data in blocks(self._fd, 0, self.tail.end):
            lines, numbers, self._next_line = split_lines(data, self._next_line)
            if lines:
                yield Block(offset, length, data, seq, lines, numbers)
                seq += len(lines)

    def _checked_in_parallel(self) -> Iterator[Sound]:
        threads = min(_usable_cores(), _MAX_THREADS)
        pending: deque[Future[Sound]] = deque()
        pending_bytes = 0
        previous = None
        with ThreadPoolExecutor(threads) as pool:
            for block in self._blocks():
                pending.append(pool.submit(check_block, block, previous, self.keys, "signatures"))
                pending_bytes += block.length
                with suppress(VerificationError):  # Its own block reports that, ahead of any later one.
                    previous = _entry.parse(block.lines[-1])
                while len(pending) > 2 * threads or pending_bytes > _MAX_PENDING_BYTES:
                    sound = pending.popleft().result()
                    pending_bytes -= sound.block.length
                    yield sound
            while pending:
                yield pending.popleft().result()


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
