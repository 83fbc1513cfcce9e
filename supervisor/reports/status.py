"""The state of the fleet's queues and workers, as plain data."""

import time
from collections import Counter, deque
from collections.abc import Mapping

from supervisor.reports import incidents, joins, partitions, schedules
from supervisor.reports.jobs import job_counts
from supervisor.reports.lists import headline
from supervisor.reports.outboxes import Outboxes, described_backlog
from supervisor.reports.rates import rates, steadied
from supervisor.reports.states import Fields, diagnose, is_silent, worker_state
from workers.broker.inspect.admin import Admin, QueueStats
from workers.broker.inspect.roster import Roster
from workers.contrib.celery import retries
from workers.core.errors import ConfigurationError
from workers.features.endings.admin import pending_calls
from workers.features.task_limits.admin import held_back
from workers.features.task_limits.options import described
from workers.jobs.store import find_stores, holds_jobs
from workers.jobs.wire import pending_key_of

_JOINS_SHOWN = 5


class Monitor:
    """Reads the fleet again and again. A rate spans that many `intervals` between readings."""

    def __init__(self, intervals: int) -> None:
        self.read_at = 0.0  # by Redis's clock
        self._readings: deque[dict[str, QueueStats]] = deque(maxlen=intervals)
        self._outboxes = Outboxes()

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
        rosters: dict[str, Roster] = {}
        for key, admin in admins.items():
            try:
                # In this order, a worker that has left the roster is among the deaths.
                roster, stats = admin.roster(), admin.stats()
                if key in stores:
                    jobs[key] = job_counts(stores[key])
                queues[key] = _queue(admin, before.get(key, stats), stats, roster)
                now[key], rosters[key] = stats, roster
            except ConfigurationError as error:
                problems[key] = _problem(admin, error)
        if len(problems) == len(admins) > 0:
            raise ConfigurationError(next(iter(problems.values())))
        self._readings.append(now)
        self.read_at = max((stats.at for stats in now.values()), default=time.time())
        _count_stuck_slots(queues)
        waiting: list[Fields] = []
        for name, (backlogs, fault) in self._outboxes.read().items():
            problems |= {f"the outbox in {name}": fault} if fault else {}
            waiting += [described_backlog(name, each) for each in backlogs if each.queue in admins]
        for key, queue in queues.items():
            queue["outbox"] = [each for each in waiting if each["queue"] == key]
            queue |= diagnose(queue, rates(before.get(key, now[key]), now[key]))
        return {
            "queues": queues,
            "replicas": _capacity_by("replica", queues),
            "lost_replicas": incidents.lost_replicas(rosters, now),
            "pools": _pools(queues),
            "jobs": jobs,
            "problems": problems,
        }


def _problem(admin: Admin, error: ConfigurationError) -> str:
    named = "WRONGTYPE" in str(error) and admin.wrong_type()
    return f"{named}. Delete or rename that key." if named else str(error)


def _capacity_by(field: str, queues: Mapping[str, Fields]) -> dict[str, Fields]:
    """Of each replica, or each pool. A pool's worker is listed by each of its queues."""
    groups: dict[str, Fields] = {}
    counted = set()
    for queue in queues.values():
        for worker in (each for each in queue["workers"] if each[field]):
            group = groups.setdefault(worker[field], {"workers": 0, "slots": 0, "leased": 0})
            group["leased"] += worker["leased"]
            if worker["name"] not in counted:
                counted.add(worker["name"])
                group["workers"] += 1
                group["slots"] += worker["concurrency"]
    return groups


def _pools(queues: Mapping[str, Fields]) -> dict[str, Fields]:
    """Only workers that are up count."""
    up = {
        key: {"workers": [each for each in queue["workers"] if each["state"] == "up"]}
        for key, queue in queues.items()
    }
    return {
        name: pool
        | {"queues": [key for key in up if any(e["pool"] == name for e in up[key]["workers"])]}
        for name, pool in _capacity_by("pool", up).items()
    }


def _count_stuck_slots(queues: Mapping[str, Fields]) -> None:
    """In a pool, a queue also lacks the slots in which another's handlers hang."""
    by_worker = Counter[str]()
    for queue in queues.values():
        by_worker.update({each["name"]: each["stuck"] for each in queue["workers"]})
    for queue in queues.values():
        queue["stuck_slots"] = sum(by_worker[each["name"]] for each in queue["workers"])


def _queue(admin: Admin, before: QueueStats, stats: QueueStats, roster: Roster) -> Fields:
    measured, calls = rates(before, stats), pending_calls(admin)
    heard = {each.name for each in roster.workers if not is_silent(each)}
    workers: list[Fields] = [
        each._asdict() | {"state": worker_state(each), "stuck": each.stuck * (each.name in heard)}
        for each in roster.workers
    ]
    lag = max((each["silent_for"] for each in workers if each["state"] == "up"), default=0)
    manager = pending_key_of(admin.keys.stream) if holds_jobs(admin) else None
    unfinished_joins = joins.store_of(admin).count()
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
        "stuck": [lease._asdict() for lease in roster.stuck if lease.owner in heard],
        "crashes": incidents.crashes(roster, stats),
        "parking": incidents.parking(admin, roster, stats) if stats.dead else None,
        "heads": partitions.oldest_heads(admin, roster) if stats.ready else [],
        "limits": _limits(admin, stats, roster),
        "on_end": calls._asdict() | {"error": headline(calls.error)},
        "commonest_failure": _commonest_failure(admin) if stats.failing else None,
        "joins": joins.page(admin, 0, _JOINS_SHOWN) if unfinished_joins else [],
        "unfinished_joins": unfinished_joins,
        "retrying": retries.summary(admin, stats.at),
        "schedules": schedules.declared_in(admin),
        "troubled_schedules": schedules.troubled_in(admin),
    }
    return queue | {"figures": _figures(queue)}


def _limits(admin: Admin, stats: QueueStats, roster: Roster) -> list[Fields]:
    return [
        each._asdict() | {"setting": roster.task_limits.get(each.key)}
        for each in held_back(admin, sorted(stats.held_by))
    ]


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
