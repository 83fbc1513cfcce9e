"""A worker's state at one moment, and the gauges made from it."""

from collections.abc import Sequence
from time import monotonic
from typing import NamedTuple

from workers.store.admin import QueueStats
from workers.telemetry import catalogue
from workers.telemetry.metrics import Gauges, Series


class HeldLease(NamedTuple):
    id: str
    subject: str
    since: float


class WorkerStats(NamedTuple):
    """Moments on the host's monotonic clock, not ages, so that ages grow under a stuck worker."""

    leased: int
    settled: int
    oldest: Sequence[HeldLease]
    renewed_at: float
    utilization: float
    outage: str | None


def worker_gauges(queue: str, workers: Sequence[WorkerStats]) -> Gauges:
    now = monotonic()
    values = {
        catalogue.LEASED: sum(each.leased for each in workers),
        catalogue.LEASE_AGE: max((now - e.oldest[0].since for e in workers if e.oldest), default=0),
        catalogue.RENEWAL_AGE: max((now - each.renewed_at for each in workers), default=0),
        catalogue.UTILIZATION: sum(each.utilization for each in workers) / max(len(workers), 1),
    }
    return {Series(name, queue): value for name, value in values.items()}


def queue_gauges(queue: str, stats: QueueStats) -> Gauges:
    values = {
        catalogue.ENTRIES: stats.entries,
        catalogue.READY: stats.ready,
        catalogue.RUNNING: stats.running,
        catalogue.DELAYED: stats.delayed,
        catalogue.DEAD: stats.dead,
        catalogue.PAUSED: int(stats.paused),
        catalogue.READY_AGE: stats.oldest_ready_age,
    }
    return {Series(name, queue): value for name, value in values.items()}
