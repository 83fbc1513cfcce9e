"""Tells of a Redis outage once for each cause, however many connections meet it and how often."""

import logging
import threading
from collections import deque
from collections.abc import Callable

from workers.core.backoff import Backoff
from workers.core.clock import monotonic
from workers.core.errors import RedisRefusedError, WorkqueueError
from workers.core.units import format_duration

log = logging.getLogger(__name__)

_RECONNECT = Backoff("50ms", cap="1s", jitter=0.5)
_CAUSES_REMEMBERED = 32


class Outage:
    def __init__(self, queue: str, on_change: Callable[[], None] = lambda: None) -> None:
        self.cause: str | None = None
        self._on_change = on_change
        self._log_fields = {"queue": queue}
        self._failures: dict[object, int] = {}
        self._logged: deque[str] = deque(maxlen=_CAUSES_REMEMBERED)
        self._began_at = 0.0
        self._lock = threading.Lock()

    def failed(self, party: object, error: Exception) -> float:
        """Note a failure, and return how long to wait before the next try."""
        cause = str(error)
        with self._lock:
            if is_first := not self._failures:
                self._began_at = monotonic()
                self._logged.clear()
            if is_new := cause not in self._logged:
                self._logged.append(cause)
            self.cause = cause
            failures = self._failures[party] = self._failures.get(party, 0) + 1
        if is_new:
            self._on_change()
            self._log(error, is_first=is_first)
        return _RECONNECT(failures)

    def succeeded(self, party: object) -> None:
        with self._lock:
            if not self._failures.pop(party, 0) or self._failures:
                return
            self.cause = None
            lasted = format_duration(monotonic() - self._began_at)
        self._on_change()
        log.info("Redis is back after %s", lasted, extra=self._log_fields)

    def _log(self, error: Exception, *, is_first: bool) -> None:
        if isinstance(error, RedisRefusedError):  # someone has to act, so it is not just a warning
            log.error("%s; work waits until Redis allows it", error, extra=self._log_fields)
            return
        log.warning(
            "%s; reconnecting" if is_first else "%s; still trying",
            error,
            exc_info=None if isinstance(error, WorkqueueError) else error,
            extra=self._log_fields,
        )
