"""Counts how many of a worker's `concurrency` slots are in use."""

import logging
import threading
from collections.abc import Callable

from workers.core.clock import monotonic

log = logging.getLogger(__name__)

# Handlers that are past their timeout keep their threads, and so many of them give up their slots.
_MOST_LATE = 16


class Slots:
    """A slot belongs to a lane or to a deferred lease. For any thread."""

    def __init__(self, concurrency: int, on_take: Callable[[], None]) -> None:
        self._on_take = on_take
        self._concurrency = concurrency
        self.extra = 0
        self._lock = threading.RLock()  # re-entrant, as a finalizer may settle a lease
        self.busy = 0
        self._busy_seconds = 0.0
        self._counted_at = monotonic()
        self._last_reading = self._counted_at, 0.0

    def make_up_for(self, late_handlers: int) -> None:
        """With one slot there is no neighbour to wait for, so a late handler soon ends."""
        extra = min(late_handlers, _MOST_LATE) if self._concurrency > 1 else 0
        if self.extra < extra == _MOST_LATE:
            log.warning(
                "%d handlers hang past their timeouts, so further ones keep their slots until "
                "this worker is replaced",
                _MOST_LATE,
            )
        self.extra = extra

    def take(self) -> bool:
        self._on_take()
        with self._lock:
            is_free = self.busy < self._concurrency + self.extra
            self._change(int(is_free))
            return is_free

    def free(self) -> None:
        with self._lock:
            self._change(-1)

    def utilization(self) -> float:
        """The busy share since the last reading that is at least half a second old."""
        with self._lock:
            self._change(0)
            (since, before), now = self._last_reading, self._counted_at
            if now - since >= 0.5:
                self._last_reading = now, self._busy_seconds
            return min(1, (self._busy_seconds - before) / (now - since) / self._concurrency)

    def _change(self, change: int) -> None:
        now = monotonic()
        self._busy_seconds += self.busy * (now - self._counted_at)
        self._counted_at = now
        self.busy += change
