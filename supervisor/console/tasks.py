"""What the page asks about a queue's tasks."""

import threading

from pydantic import BaseModel
from starlette.routing import Route

from supervisor.console.routing import route
from supervisor.console.watch import Watch
from supervisor.reports.tasks import TaskReport, is_named
from workers.core.clock import monotonic

_SPANS = {"1h": 3600, "24h": 86400, "7d": 7 * 86400}
# Longer spans take longer to read, and change more slowly.
_FRESH_FOR = {"1h": 2.0, "24h": 5.0, "7d": 10.0}


class _Asked(BaseModel):
    queue: str
    span: str = ""
    task: str | None = None


class Tasks:
    """All open pages share a reading, so that more viewers cost Redis no more."""

    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        self._lock = threading.Lock()
        self._readings: dict[tuple[str, str], tuple[TaskReport, float]] = {}

    def routes(self) -> list[Route]:
        return [route("GET", "/tasks", _Asked, self._tasks)]

    def _tasks(self, asked: _Asked) -> object:
        span = asked.span if asked.span in _SPANS else "1h"
        report = self._report(asked.queue, span)
        since, _, step, _ = report.history
        rows = [row | {"is_named": is_named(row["task"])} for row in report.rows]
        frame = {"span": span, "spans": [*_SPANS], "since": since, "step": step}
        return frame | {"rows": rows} | report.over_time(asked.task)

    def _report(self, key: str, span: str) -> TaskReport:
        admin = self._watch.admin(key)
        with self._lock:
            now = monotonic()
            fresh = {asked: each for asked, each in self._readings.items() if now < each[1]}
            if (key, span) not in fresh:
                fresh[key, span] = TaskReport(admin, _SPANS[span]), now + _FRESH_FOR[span]
            self._readings = fresh
            return fresh[key, span][0]
