"""What can stop a run."""


class NazeloError(Exception):
    """The run cannot be set up or go on. `hint` says what to do about it."""

    def __init__(self, message: str, *, hint: str | None = None) -> None:
        super().__init__(message)
        self.hint = hint


class HostError(NazeloError):
    """This machine cannot enforce what the run needs."""


class SpecError(NazeloError):
    """The run asks for something that no machine could enforce safely."""
