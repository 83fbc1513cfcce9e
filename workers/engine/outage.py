"""Tells of a Redis outage once, however many connections meet it and however often."""

import logging
import threading
from time import monotonic

from workers.core.backoff import Backoff
from workers.core.errors import WorkqueueError
from workers.core.units import format_duration

log = logging.getLogger(__name__)

_RECONNECT = Backoff("50ms", cap="1s", jitter=0.5)


class Outage:
    def __init__(self, queue: str) -> None:
        self.cause: str | None = None
        self._log_fields = {"queue": queue}
        self._failures: dict[object, int] = {}
        self._began_at = 0.0
        self._lock = threading.Lock()

    def failed(self, party: object, error: Exception) -> float:
        """Note a failure, and return how long to wait before the next try."""
        with self._lock:
            if not self._failures:
                self._began_at = monotonic()
                unforeseen = None if isinstance(error, WorkqueueError) else error
                log.warning("%s; reconnecting", error, exc_info=unforeseen, extra=self._log_fields)
            self.cause = str(error)
            self._failures[party] = self._failures.get(party, 0) + 1
            return _RECONNECT(self._failures[party])

    def succeeded(self, party: object) -> None:
        with self._lock:
            if self._failures.pop(party, 0) and not self._failures:
                self.cause = None
                lasted = format_duration(monotonic() - self._began_at)
                log.info("Redis is back after %s", lasted, extra=self._log_fields)
