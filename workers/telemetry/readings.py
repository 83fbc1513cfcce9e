"""Gauges that are read from Redis, on demand and without ever holding up their reader."""

import threading
from collections.abc import Callable
from contextlib import suppress

from workers.core.errors import WorkqueueError
from workers.telemetry.metrics import Gauges

_PATIENCE = 0.25


class Readings:
    def __init__(self, read: Callable[[], Gauges]) -> None:
        self._read = read
        self._latest: Gauges = {}
        self._reader: threading.Thread | None = None
        self._lock = threading.Lock()

    def gauges(self) -> Gauges:
        """Fresh if Redis answers promptly, the previous ones if it is slow, none if it is out."""
        with self._lock:
            if not (self._reader and self._reader.is_alive()):
                self._reader = threading.Thread(target=self._refresh, daemon=True)
                self._reader.start()
            reader = self._reader
        reader.join(_PATIENCE)
        return self._latest

    def _refresh(self) -> None:
        latest: Gauges = {}
        with suppress(WorkqueueError):  # the workers log the outage
            latest = self._read()
        self._latest = latest
