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

    def __str__(self) -> str:
        if self.ok:
            return f"ok       {self.name}: {self.detail}"
        lines = [f"MISSING  {self.name}: {self.detail}", f"needed for: {self.needed_for}"]
        return "\n         ".join([*lines, *(f"fix: {self.fix}".splitlines() if self.fix else ())])
