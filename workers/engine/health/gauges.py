"""The gauges: those that workers report of themselves, and those that Redis holds."""

import logging
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import NamedTuple

from workers.broker.inspect.admin import Admin, QueueStats, stats_of
from workers.core.clock import monotonic
from workers.core.errors import ConfigurationError, RedisRefusedError, WorkqueueError
from workers.telemetry import catalogue
from workers.telemetry.metrics import Gauges, Series

log = logging.getLogger(__name__)

_LASTING = ConfigurationError, RedisRefusedError

# What is built on queues adds its own gauges here. Each is given a queue's key and its `Admin`.
readers: set[Callable[[str, Admin], Gauges]] = set()


class HeldLease(NamedTuple):
    id: str
    subject: str
    since: float
    has_ended: bool  # only Redis has yet to be told


class WorkerStats(NamedTuple):
    """Moments on the host's monotonic clock, not ages, so that ages grow under a stuck worker."""

    leased: int
    settled: int
    oldest: Sequence[HeldLease]
    renewed_at: float
    utilization: float
    outage: str | None
    stuck: int = 0


def worker_gauges(queue: str, workers: Sequence[WorkerStats]) -> Gauges:
    now = monotonic()
    values = {
        catalogue.LEASED: sum(each.leased for each in workers),
        catalogue.STUCK: sum(each.stuck for each in workers),
        catalogue.LEASE_AGE: max((now - e.oldest[0].since for e in workers if e.oldest), default=0),
        catalogue.RENEWAL_AGE: max((now - each.renewed_at for each in workers), default=0),
        catalogue.UTILIZATION: sum(each.utilization for each in workers) / max(len(workers), 1),
    }
    return {Series(name, queue): value for name, value in values.items()}


class QueueGauges:
    """What Redis refuses is left out, and costs no other queue its gauges."""

    def __init__(self, admins: Mapping[str, Admin]) -> None:
        self._admins = admins
        self._refused: set[str] = set()

    def read(self) -> Gauges:
        gauges: Gauges = {}
        refusals: dict[str, WorkqueueError] = {}
        for key, stats in stats_of(self._admins.values()).items():
            if isinstance(stats, WorkqueueError):
                refusals[key] = stats
            else:
                gauges |= _as_gauges(key, stats)
        for read, (key, admin) in product(readers.copy(), self._admins.items()):
            try:
                gauges |= read(key, admin)
            except ConfigurationError as error:
                refusals[key] = error
        self._log_new(refusals)
        return gauges

    def _log_new(self, refusals: Mapping[str, WorkqueueError]) -> None:
        """The workers log an outage, but they may never touch a key that a gauge is read from."""
        lasting = {key for key, error in refusals.items() if isinstance(error, _LASTING)}
        for key in lasting - self._refused:
            log.warning("some gauges cannot be read: %s", refusals[key], extra={"queue": key})
        self._refused = lasting


def _as_gauges(queue: str, stats: QueueStats) -> Gauges:
    values = {
        catalogue.ENTRIES: stats.entries,
        catalogue.READY: stats.ready,
        catalogue.RUNNING: stats.running,
        catalogue.DELAYED: stats.delayed,
        catalogue.FAILING: stats.failing,
        catalogue.DEAD: stats.dead,
        catalogue.PAUSED: int(stats.paused),
        catalogue.LOST_REPLICAS: stats.lost_replicas,
        catalogue.READY_AGE: stats.oldest_ready_age,
    }
    return {Series(name, queue): value for name, value in values.items()}
