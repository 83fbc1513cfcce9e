"""Reads the gauges that Redis holds: those of queues, and of their job managers."""

import logging
from collections.abc import Mapping

from workers.broker.inspect.admin import Admin, QueueStats, stats_of
from workers.core.errors import ConfigurationError, RedisRefusedError, WorkqueueError
from workers.jobs.store import find_stores
from workers.telemetry import catalogue
from workers.telemetry.metrics import Gauges, Series

log = logging.getLogger(__name__)

_LASTING = ConfigurationError, RedisRefusedError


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
        for key, jobs in find_stores(self._admins).items():
            try:
                counts = jobs.counts()
            except ConfigurationError as error:
                refusals[key] = error
            else:
                gauges |= {Series(catalogue.JOBS, key, status): n for status, n in counts.items()}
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
        catalogue.READY_AGE: stats.oldest_ready_age,
    }
    return {Series(name, queue): value for name, value in values.items()}
