"""Figures that are read on demand, and without ever holding up whoever wants them."""

import math
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from workers.core.clock import monotonic
from workers.core.errors import WorkqueueError
from workers.telemetry.metrics import Gauges

T = TypeVar("T")

_PATIENCE = 0.25


class Reader(Generic[T]):
    """Reads on a thread, one reading at a time, and keeps the `latest`."""

    def __init__(self, read: Callable[[], T]) -> None:
        self.latest: T | None = None
        self.began = -math.inf
        self._read = read
        self._thread: threading.Thread | None = None
        self._lock = threading.Lock()

    def refresh(self, fresh_for: float = 0) -> threading.Thread:
        """Begin a reading, unless one is under way or still fresh. Returns its thread."""
        with self._lock:
            is_fresh = monotonic() < self.began + fresh_for
            if not (self._thread and (is_fresh or self._thread.is_alive())):
                self.began = monotonic()
                self._thread = threading.Thread(target=self._run, daemon=True)
                self._thread.start()
            return self._thread

    def _run(self) -> None:
        self.latest = self._read()


class Readings(Reader[Gauges]):
    def gauges(self) -> Gauges:
        """Fresh if Redis answers promptly, the previous ones if it is slow, none if it is out."""
        self.refresh().join(_PATIENCE)
        return self.latest or {}

    def _run(self) -> None:
        try:
            super()._run()
        except WorkqueueError:  # the workers log the outage
            self.latest = None
