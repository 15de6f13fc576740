"""The way from the jail and the gateway to the caller's sink: at once, or in batches."""

import threading
from collections.abc import Callable
from typing import Any

from nazelo._events import Event, Sink

BATCH_SECONDS = 0.5
BATCH_BYTES = 256 * 1024


class Journal:
    """Orders a run's events, and stops the run at the first failure of anything that keeps or enforces."""

    def __init__(self, sink: Sink) -> None:
        self.failure: BaseException | None = None
        self.on_failure: Callable[[], None] = lambda: None
        self._sink = sink
        self._pending: dict[tuple[str, str], list[dict[str, Any]]] = {}
        self._pending_bytes = 0
        self._adding = threading.Lock()
        self._writing = threading.Lock()
        self._closed = threading.Event()
        self._timer: threading.Thread | None = None

    def record(self, *events: Event) -> None:
        """Write what is pending and then `events`. Raises whatever the sink raises, after stopping the run."""
        with self._writing:
            with self._adding:
                pending, self._pending, self._pending_bytes = self._pending, {}, 0
            batches = [Event(kind, {field: items}) for (kind, field), items in pending.items()]
            if not batches and not events:
                return
            try:
                self._sink.record([*batches, *events])
            except Exception as error:
                self.fail(error)
                raise

    def note(self, kind: str, field: str, item: dict[str, Any], size: int) -> None:
        """Add `item`, about `size` bytes of JSON, to the list `field` of the next event of this `kind`.

        A full batch is written by the caller, which slows a flood to the speed of the sink.
        """
        with self._adding:
            self._pending.setdefault((kind, field), []).append(item)
            self._pending_bytes += size
            full = self._pending_bytes >= BATCH_BYTES
            if self._timer is None:
                self._timer = threading.Thread(target=self._flush_regularly, name="nazelo-journal", daemon=True)
                self._timer.start()
        if full:
            self._flush()

    def fail(self, error: BaseException) -> None:
        """Stop the workload because `error` leaves it unwatched. The first error is the one reported."""
        if self.failure is None:
            self.failure = error
        self.on_failure()

    def close(self) -> None:
        """End the timer. What is still pending goes out with the next `record`."""
        self._closed.set()
        if self._timer is not None:
            self._timer.join()

    def _flush_regularly(self) -> None:
        while not self._closed.wait(BATCH_SECONDS):
            self._flush()

    def _flush(self) -> None:
        try:
            self.record()
        except Exception:
            return  # `record` has kept the error and stopped the run.
