"""Reading a chain as evidence: a fixed prefix of the file, checked block by block in flat memory."""

import fcntl
import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from typing import NamedTuple, Self

from litatoli import _entry
from litatoli._entry import Entry
from litatoli._errors import VerificationError
from litatoli._files import StrPath, explained, locked, open_to_read
from litatoli._keys import Keys
from litatoli._lines import blocks, numbered_lines, read_block, read_tail

Progress = Callable[[int, int], None]
"""Told the bytes checked so far, and the bytes in all."""

_MAX_THREADS = 16
_MAX_PENDING_BYTES = 4 * 1024 * 1024


class Block(NamedTuple):
    """A stretch of the file, and its entries with their line numbers."""

    offset: int
    length: int
    data: bytes
    entries: list[Entry]
    numbers: list[int]


class Scan:
    """The whole lines that a chain file had when this was made. What is appended later plays no part."""

    def __init__(self, path: StrPath, *, keys: Keys | None = None, progress: Progress | None = None) -> None:
        self.path = path
        self.last: Entry | None = None
        self.last_line = 0
        self.next_line = 1
        self.pubkeys: list[str] = []
        self.clock_steps = 0
        self.first_clock_step = 0
        self._keys = keys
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

    def verified_blocks(self, *, fast: bool) -> Iterator[Block]:
        """Each block, once it is known to be sound. Raises VerificationError for the first line that is not.

        `fast` checks the signature that ends each block, and the others only where something is wrong, so both modes
        blame the same line.
        """
        with explained("read", self.path):
            for block in self._checked_at_ends() if fast else self._checked_throughout():
                if self._progress:
                    self._progress(block.offset + block.length, self.tail.end)
                yield block

    def check_signatures(self, entry: Entry, number: int) -> None:
        """Raises VerificationError unless the entry's own signatures hold, as far as the keys at hand can tell."""
        try:
            _entry.check_signature(entry)
            if self._keys and entry.pubkey == self._keys.public_key:
                _entry.check_keyed_signature(entry, self._keys)
        except VerificationError as error:
            raise error.at(number) from None

    def reread(self, offset: int, length: int) -> bytes:
        with explained("read", self.path):
            return read_block(self._fd, offset, length)

    def last_entry(self, expected_pubkey: str | None) -> Entry:
        """After the last block: the last entry, which `expected_pubkey` must have signed."""
        if self.last is None:
            if self.tail.torn:
                raise self.torn_error()
            raise VerificationError("the chain is empty: no signed entry is there to verify", cause="empty")
        if expected_pubkey is not None and self.last.pubkey != expected_pubkey:
            retired = expected_pubkey in self.pubkeys
            raise VerificationError(
                f"unknown key: {self.last.pubkey} signed the last entry, not {expected_pubkey}",
                cause="unknown_key",
                line=self.last_line,
                hint="the expected key handed the chain over; confirm the new key with its owner" if retired else None,
            )
        return self.last

    def torn_error(self) -> VerificationError:
        return VerificationError(
            f"the last line is torn: {len(self.tail.torn)} bytes of an interrupted write follow "
            f"{self.last.seq if self.last else 0} sound entries",
            cause="torn",
            line=self.next_line,
            hint="the next append sets it aside, and seals that it did",
        )

    def _checked_at_ends(self) -> Iterator[Block]:
        for block, fault in self._linked_blocks():
            try:
                self._check_signatures(block, fault, start=-1)
            except VerificationError:
                self._check_signatures(block, fault)
                raise
            yield block

    def _checked_throughout(self) -> Iterator[Block]:
        threads = min(_usable_cores(), _MAX_THREADS)
        pending: deque[Future[Block]] = deque()
        pending_bytes = 0
        with ThreadPoolExecutor(threads) as pool:
            for block, fault in self._linked_blocks():
                pending.append(pool.submit(self._check_signatures, block, fault))
                pending_bytes += block.length
                while len(pending) > threads + 1 or (pending_bytes > _MAX_PENDING_BYTES and len(pending) > 1):
                    checked = pending.popleft().result()
                    pending_bytes -= checked.length
                    yield checked
            while pending:
                yield pending.popleft().result()

    def _linked_blocks(self) -> Iterator[tuple[Block, VerificationError | None]]:
        """Every check but the signatures. A block with a fault ends at the faulty line, and is the last."""
        for offset, length, data in blocks(self._fd, 0, self.tail.end):
            block = Block(offset, length, data, [], [])
            for number, line in numbered_lines(data, self.next_line):
                try:
                    entry = _entry.parse(line)
                    block.entries.append(entry)
                    block.numbers.append(number)
                    self._follow(entry, number)
                except VerificationError as fault:
                    yield block, fault.at(number)
                    return
            self.next_line += data.count(b"\n")
            yield block, None

    def _follow(self, entry: Entry, number: int) -> None:
        last = self.last
        seq, prev_hash = (last.seq + 1, last.hash) if last else (1, _entry.NO_HASH)
        if entry.seq != seq:
            raise VerificationError(
                f"seq {entry.seq} stands where {seq} belongs: entries were removed, inserted or reordered",
                cause="out_of_order",
            )
        if entry.prev_hash != prev_hash:
            raise VerificationError(
                "prev_hash is not the hash of the entry before: one of the two is from another chain or a fork",
                cause="broken_link",
            )
        if last is None or entry.pubkey != last.pubkey:
            if last:
                _entry.check_hand_over(entry, last.pubkey)
            self.pubkeys.append(entry.pubkey)
        if last and entry.timestamp < last.timestamp:
            self.clock_steps += 1
            self.first_clock_step = self.first_clock_step or number
        self.last, self.last_line = entry, number

    def _check_signatures(self, block: Block, fault: VerificationError | None, start: int = 0) -> Block:
        """A changed line also breaks the next one's link, so a bad signature is the better explanation of `fault`."""
        for entry, number in zip(block.entries[start:], block.numbers[start:], strict=True):
            self.check_signatures(entry, number)
        if fault:
            raise fault
        return block


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
