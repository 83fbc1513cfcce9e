"""The state of the fleet's queues and workers, as plain data."""

from collections.abc import Mapping
from typing import Any

from workers.core import registry
from workers.core.units import format_duration
from workers.store.admin import Admin, QueueStats
from workers.store.jobs import find_stores

Fields = dict[str, Any]

_OUTCOMES = ("processed", "retried", "errored", "parked")


def overview(
    admins: Mapping[str, Admin], before: Mapping[str, QueueStats], after: Mapping[str, QueueStats]
) -> Fields:
    queues = {key: _queue(admin, before[key], after[key]) for key, admin in admins.items()}
    replicas: dict[str, dict[str, int]] = {}
    for queue in queues.values():
        for worker in queue["workers"]:
            replica = replicas.setdefault(
                worker["replica"], {"workers": 0, "slots": 0, "leased": 0}
            )
            replica["workers"] += 1
            replica["slots"] += worker["concurrency"]
            replica["leased"] += worker["leased"]
    jobs = {key: store.counts() for key, store in find_stores(admins).items()}
    return {"queues": queues, "replicas": replicas, "jobs": jobs}


def _queue(admin: Admin, before: QueueStats, stats: QueueStats) -> Fields:
    roster = admin.roster()
    return {
        "ready": stats.ready,
        "running": stats.running,
        "delayed": stats.delayed,
        "dead": stats.dead,
        "paused": stats.paused,
        "entries": stats.entries,
        "oldest_ready_age": stats.oldest_ready_age,
        "group": admin.group,
        "rates": rates(before, stats),
        "workers": [worker._asdict() for worker in roster.workers],
        "longest_held": [lease._asdict() for lease in roster.longest_held],
        "schedules": [
            {
                "name": schedule.name,
                "rule": str(schedule.rule),
                "next_at": schedule.rule.after(round(stats.at * 1000)) / 1000,
            }
            for schedule in registry.schedules([admin.keys.stream])
        ],
    }


def rates(before: QueueStats, after: QueueStats) -> dict[str, float]:
    """Settlements a second. A total that fell has expired or been flushed, and began anew."""
    seconds = after.at - before.at
    found = {}
    for outcome in _OUTCOMES:
        first, second = before.totals.get(outcome, 0), after.totals.get(outcome, 0)
        growth = second - first if second >= first else second
        found[outcome] = round(growth / seconds, 1) if seconds > 0 else 0.0
    return found


def queue_state(queue: Fields) -> str:
    if queue["paused"]:
        return "paused"
    if not any(worker_state(worker) == "up" for worker in queue["workers"]):
        return "no workers"
    if queue["running"] or any(queue["rates"].values()):
        return "working"
    return "waiting" if queue["ready"] else "idle"


def worker_state(worker: Fields) -> str:
    if worker["silent_for"] > worker["visibility_timeout"]:
        return f"silent for {format_duration(worker['silent_for'])}"
    return "draining" if worker["stopping"] else "up"
