"""One line of the doctor's report."""

from typing import NamedTuple


class Need(NamedTuple):
    """The outcome of trying one thing that a run needs."""

    name: str
    ok: bool
    detail: str
    needed_for: str
    fix: str | None = None
    essential: bool = False
    """Whether the default run fails without it."""
