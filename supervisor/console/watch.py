"""Reads the fleet on behalf of every open page, so that more viewers cost Redis no more."""

import math
import threading
from collections.abc import Callable, Collection
from typing import Any, Self

from supervisor.console.history import SPANS, History
from supervisor.console.routing import named
from supervisor.reports.status import Monitor
from supervisor.reports.targets import find_queues
from workers.broker.inspect.admin import Admin
from workers.core.clock import monotonic
from workers.core.errors import WorkqueueError
from workers.declarations.options import FleetSettings

_FRESH_FOR = 0.9
_PERIOD_UNWATCHED = 5.0
_BETWEEN_SEARCHES = 10.0
_READINGS_IN_A_RATE = 3


class Watch:
    """While entered it also reads by itself, so that a page opens on charts with a past."""

    def __init__(self, settings: FleetSettings, keys: Collection[str]) -> None:
        self._admins: dict[str, Admin] = {}
        self._settings = settings
        self._keys = keys
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._history = History()
        self._monitor = Monitor(_READINGS_IN_A_RATE)
        self._fleet: dict[str, Any] = {
            "at": None,
            "queues": [],
            "jobs": {},
            "pools": {},
            "lost_replicas": [],
            "problems": {},
            "problem": None,
        }
        self._read_at = self._searched_at = -math.inf

    def __enter__(self) -> Self:
        threading.Thread(target=self._keep_reading, name="console-watch", daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        self._closed.set()

    def fleet(self, key: str | None, span: str) -> dict[str, Any]:
        """The last good reading, what is wrong if anything, and the past of one queue or all."""
        with self._lock:
            self._refresh(search=monotonic() - self._searched_at > _BETWEEN_SEARCHES)
            until = self._fleet["at"] or 0
            points = self._history.points(key if key in self._admins else None, span, until)
            history = {"points": points, "span": SPANS[span], "until": until}
            return self._fleet | {"history": history}

    def admins(self) -> dict[str, Admin]:
        """The queues on show. Raises if Redis could not yet be asked for them."""
        return self._admins or find_queues(self._settings, self._keys)

    def admin(self, key: str) -> Admin:
        return named(key, self.admins(), "queue")

    def changing(self, action: Callable[[Any], object]) -> Callable[[Any], object]:
        """Wrap an action, so that the next reading is a new one and shows what it changed."""

        def act(asked: object) -> object:
            result = action(asked)
            with self._lock:
                self._read_at = -math.inf
            return result

        return act

    def _keep_reading(self) -> None:
        while True:
            with self._lock:
                # A search may scan every key, so it is repeated only for a viewer.
                self._refresh(search=self._searched_at < 0)
            if self._closed.wait(_PERIOD_UNWATCHED):
                return

    def _refresh(self, *, search: bool) -> None:
        if monotonic() - self._read_at < _FRESH_FOR:
            return
        try:
            if search:
                self._admins = find_queues(self._settings, self._keys)
                self._searched_at = monotonic()
            self._fleet = self._read()
        except WorkqueueError as error:
            self._fleet = self._fleet | {"problem": str(error)}
            self._monitor.interrupt()
            self._history.interrupt()
        self._read_at = monotonic()

    def _read(self) -> dict[str, Any]:
        has_rates = self._monitor.has_rates
        report, at = self._monitor.report(self._admins), self._monitor.read_at
        if has_rates:
            self._history.record(
                at, {key: each["figures"] for key, each in report["queues"].items()}
            )
        return {
            "at": at,
            "queues": [queue | {"key": key} for key, queue in report["queues"].items()],
            **{name: report[name] for name in ("jobs", "pools", "lost_replicas", "problems")},
            "problem": None,
        }
