"""Selecting entries. Nothing is shown before the whole chain has verified, so none can be changed or hidden."""

from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from tempfile import SpooledTemporaryFile

from blake3 import blake3

from litatoli import _entry
from litatoli._block import check_signatures
from litatoli._entry import Entry
from litatoli._errors import LitatoliError, VerificationError
from litatoli._files import StrPath
from litatoli._keys import Keys, checked_hex
from litatoli._lines import split_lines
from litatoli._scan import Progress, Scan

_SPOOL_BYTES = 8 * 1024 * 1024


def query(
    path: StrPath,
    *,
    run_id: str | None = None,
    event_type: str | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
    expected_pubkey: str | None = None,
    keys: Keys | None = None,
    progress: Progress | None = None,
    on_torn: Callable[[VerificationError], None] | None = None,
) -> Iterator[Entry]:
    """The entries that match every filter, in order. Both times are inclusive, and in UTC if they name no zone.

    Every link of the chain is checked first, and each entry's own signature before it is yielded. A torn last line
    is no entry: it is passed over, and `on_torn` is told.

    Raises:
        VerificationError: the chain does not verify.
        LitatoliError: the file cannot be read.
    """
    if expected_pubkey is not None:
        expected_pubkey = checked_hex(expected_pubkey, "the expected public key")
    earliest, latest = (time if time is None or time.tzinfo else time.replace(tzinfo=UTC) for time in (since, until))

    def matches(entry: Entry) -> bool:
        return (
            (run_id is None or entry.run_id == run_id)
            and (event_type is None or entry.event_type == event_type)
            and (earliest is None or datetime.fromisoformat(entry.timestamp) >= earliest)
            and (latest is None or datetime.fromisoformat(entry.timestamp) <= latest)
        )

    with Scan(path, keys=keys, progress=progress) as scan:
        yield from _select(scan, matches, expected_pubkey)
        if scan.tail.torn and on_torn:
            on_torn(scan.torn_error())


def excerpt(path: StrPath, *, run_id: str) -> Iterator[bytes]:
    """The lines of one run, and the key hand-overs that lead from its key to the chain's last. Raises as `query`."""
    started = False
    with Scan(path) as scan:
        for entry in _select(scan, lambda entry: entry.run_id == run_id or entry.event_type == _entry.HAND_OVER, None):
            started = started or entry.run_id == run_id
            if started:
                yield entry.line


def open_excerpt(lines: Iterable[bytes], *, expected_pubkey: str | None) -> Iterator[Entry]:
    """The entries of an `excerpt`, without its hand-overs, once all of it has verified.

    Each was signed by `expected_pubkey`, or by a key that handed over to it afterwards; None accepts any key. An
    excerpt has gaps, so whether it is complete is for the entries themselves to say, as a run's seal does.

    Raises:
        VerificationError: a line is not sound, the order is wrong, or the key is not the expected one.
    """
    if expected_pubkey is not None:
        expected_pubkey = checked_hex(expected_pubkey, "the expected public key")
    previous = None
    awaits_key = True
    with SpooledTemporaryFile(_SPOOL_BYTES) as kept:
        for number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            try:
                entry = _entry.parse(line.removesuffix(b"\n").removesuffix(b"\r"))
                _entry.check_signature(entry)
                if previous:
                    _check_succession(previous, entry)
            except VerificationError as error:
                raise error.at(number) from None
            if entry.event_type != _entry.HAND_OVER:
                kept.write(entry.line + b"\n")
                awaits_key = True
            if expected_pubkey in (None, entry.pubkey):
                awaits_key = False
            previous = entry
        if previous is None:
            raise VerificationError("the excerpt is empty", cause="empty")
        if awaits_key:
            raise VerificationError(
                f"unknown key: {previous.pubkey} signed the last entry, not {expected_pubkey}", cause="unknown_key"
            )
        kept.seek(0)
        for line in kept:
            yield _entry.parse(line[:-1])


def _check_succession(previous: Entry, entry: Entry) -> None:
    if entry.seq <= previous.seq:
        raise VerificationError(f"seq {entry.seq} follows {previous.seq}: entries were reordered", cause="out_of_order")
    if entry.seq == previous.seq + 1 and entry.prev_hash != previous.hash:
        raise VerificationError("prev_hash is not the hash of the entry before", cause="broken_link")
    if entry.pubkey != previous.pubkey:
        _entry.check_hand_over(entry, previous.pubkey)


def _select(scan: Scan, matches: Callable[[Entry], bool], expected_pubkey: str | None) -> Iterator[Entry]:
    # To keep memory flat, blocks with a match are read twice. Their digests tie the second reading to the first.
    found = [
        (block.offset, block.length, block.numbers[0], blake3(block.data).digest())
        for block, entries, _, _ in scan.verified_blocks("entries")
        if any(map(matches, entries))
    ]
    if expected_pubkey is not None:
        scan.last_entry(expected_pubkey)
    for offset, length, first_number, digest in found:
        data = scan.reread(offset, length)
        if blake3(data).digest() != digest:
            raise LitatoliError(f"{scan.path} was rewritten while it was being read")
        lines, numbers, _ = split_lines(data.lstrip(), first_number)
        for line, number in zip(lines, numbers, strict=True):
            entry = _entry.parse(line)
            if matches(entry):
                try:
                    check_signatures(entry, scan.keys)
                except VerificationError as error:
                    raise error.at(number) from None
                yield entry
