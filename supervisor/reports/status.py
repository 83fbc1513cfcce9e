"""The state of the fleet's queues and workers, as plain data."""

import time
from collections import deque
from collections.abc import Mapping
from itertools import islice

from supervisor.reports import joins, schedules
from supervisor.reports.jobs import job_counts
from supervisor.reports.lists import headline
from supervisor.reports.rates import rates, steadied
from supervisor.reports.states import Fields, diagnose, worker_state
from workers.broker.inspect.admin import Admin, QueueStats
from workers.core.errors import ConfigurationError
from workers.features.task_limits.options import described
from workers.jobs.store import find_stores, holds_jobs
from workers.jobs.wire import pending_key_of

_JOINS_SHOWN = 5


class Monitor:
    """Reads the fleet again and again. A rate spans that many `intervals` between readings."""

    def __init__(self, intervals: int) -> None:
        self.read_at = 0.0  # by Redis's clock
        self._readings: deque[dict[str, QueueStats]] = deque(maxlen=intervals)

    @property
    def has_rates(self) -> bool:
        """Whether the next report will have measured them."""
        return any(self._readings)

    def interrupt(self) -> None:
        self._readings.clear()

    def report(self, admins: Mapping[str, Admin]) -> Fields:
        """A queue that Redis refuses is named under `problems`, and does not hide the others."""
        before, now = self._readings[0] if self._readings else {}, {}
        queues, jobs, problems, stores = {}, {}, {}, find_stores(admins)
        for key, admin in admins.items():
            try:
                stats = admin.stats()
                if key in stores:
                    jobs[key] = job_counts(stores[key])
                queues[key] = _queue(admin, before.get(key, stats), stats)
                now[key] = stats
            except ConfigurationError as error:
                problems[key] = _problem(admin, error)
        if len(problems) == len(admins) > 0:
            raise ConfigurationError(next(iter(problems.values())))
        self._readings.append(now)
        self.read_at = max((stats.at for stats in now.values()), default=time.time())
        return {"queues": queues, "replicas": _replicas(queues), "jobs": jobs, "problems": problems}


def _problem(admin: Admin, error: ConfigurationError) -> str:
    named = "WRONGTYPE" in str(error) and admin.wrong_type()
    return f"{named}. Delete or rename that key." if named else str(error)


def _replicas(queues: Mapping[str, Fields]) -> dict[str, dict[str, int]]:
    """A pool's worker is listed by each of its queues, and counts once."""
    replicas: dict[str, dict[str, int]] = {}
    counted = set()
    for queue in queues.values():
        for worker in queue["workers"]:
            replica = replicas.setdefault(
                worker["replica"], {"workers": 0, "slots": 0, "leased": 0}
            )
            replica["leased"] += worker["leased"]
            if worker["name"] not in counted:
                counted.add(worker["name"])
                replica["workers"] += 1
                replica["slots"] += worker["concurrency"]
    return replicas


def _queue(admin: Admin, before: QueueStats, stats: QueueStats) -> Fields:
    roster, measured = admin.roster(), rates(before, stats)
    workers: list[Fields] = [
        each._asdict() | {"state": worker_state(each)} for each in roster.workers
    ]
    lag = max((each["silent_for"] for each in workers if each["state"] == "up"), default=0)
    manager = pending_key_of(admin.keys.stream) if holds_jobs(admin) else None
    queue: Fields = {
        "ready": stats.ready,
        "running": stats.running,
        "delayed": stats.delayed,
        "failing": stats.failing,
        "blocked": stats.blocked,
        "held_by": sorted(map(described, stats.held_by)),
        "dead": stats.dead,
        "paused": stats.paused,
        "entries": stats.entries,
        "oldest_ready_age": stats.oldest_ready_age,
        "group": admin.group,
        "pool": next(filter(None, (each["pool"] for each in workers)), None),
        "holds_jobs": manager and ("pending" if manager == admin.keys.stream else "processing"),
        "manager": manager,
        "rates": steadied(measured, max(1, stats.at - before.at), roster.settled, lag),
        "workers": workers,
        "longest_held": [lease._asdict() for lease in roster.longest_held],
        "stuck": [lease._asdict() for lease in roster.stuck],
        "commonest_failure": _commonest_failure(admin) if stats.failing else None,
        "joins": list(islice(joins.unfinished({admin.keys.stream: admin}), _JOINS_SHOWN)),
        "schedules": schedules.declared_in(admin),
    }
    queue["figures"] = _figures(queue)
    return queue | diagnose(queue, measured)._asdict()


def _figures(queue: Fields) -> dict[str, float]:
    """What people are shown. A job that waits between two checks is running, not being retried."""
    per_second = queue["rates"]
    figures = {
        **{name: queue[name] for name in ("ready", "running", "delayed")},
        "done": per_second["processed"],
        "retried": per_second["retried"],
        "failed": per_second["errored"] + per_second["parked"],
    }
    if queue["holds_jobs"] == "processing":
        figures |= {"ready": 0, "running": queue["entries"], "delayed": 0, "retried": 0}
    return figures


def _commonest_failure(admin: Admin) -> Fields | None:
    if not (common := admin.commonest_cause()):
        return None
    share = round(common.found / common.sampled, 2)
    return {"cause": common.cause, "error": headline(common.error), "share": share}
