"""Turns a worker's state and its settlements into metrics."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from pydantic_core import from_json

from workers.core.clock import monotonic
from workers.engine.delivery import Delivery
from workers.telemetry import catalogue
from workers.telemetry.metrics import Gauges, MetricBuffer, Series

EXPIRED = "expired: it did not start in time, and is dropped"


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


def worker_gauges(queue: str, workers: Sequence[WorkerStats]) -> Gauges:
    now = monotonic()
    values = {
        catalogue.LEASED: sum(each.leased for each in workers),
        catalogue.LEASE_AGE: max((now - e.oldest[0].since for e in workers if e.oldest), default=0),
        catalogue.RENEWAL_AGE: max((now - each.renewed_at for each in workers), default=0),
        catalogue.UTILIZATION: sum(each.utilization for each in workers) / max(len(workers), 1),
    }
    return {Series(name, queue): value for name, value in values.items()}


def record_settled(
    metrics: MetricBuffer, outcome: str, leases: Sequence[Delivery], clock_offset: float
) -> None:
    """`clock_offset` is Redis's clock minus ours, in seconds."""
    metrics.count(catalogue.MESSAGES, len(leases), outcome)
    if leases[0].claim.context.consumer.tasks:
        _record_by_task(metrics, outcome, leases)
    else:
        times = [each.returned_at - each.started_at for each in leases if each.returned_at]
        metrics.observe(catalogue.PROCESSING, times, outcome)
    waits = [
        each.started_at + clock_offset - (int(each.arrival) / 1e6 if each.arrival else added / 1e3)
        for each, added in zip(leases, _times_added(leases), strict=True)
        if each.count == 1 and each.started_at
    ]
    if waits and min(waits) < 0:
        waits = [max(wait, 0.0) for wait in waits]
    metrics.observe(catalogue.WAIT, waits)


def _times_added(leases: Sequence[Delivery]) -> list[int]:
    """An entry's id is MILLISECOND-SEQUENCE. Parsing all at once takes a third of the time."""
    numbers = b",".join([each.entry for each in leases]).replace(b"-", b",")
    return list(from_json(b"[%s]" % numbers)[::2])


def _record_by_task(metrics: MetricBuffer, outcome: str, leases: Sequence[Delivery]) -> None:
    """Only a declared task has a name here, so a name from the wire creates no series."""
    times: defaultdict[str, list[float]] = defaultdict(list)
    for each in leases:
        if each.returned_at:
            times[each.task or ""].append(each.returned_at - each.started_at)
        elif each.task:
            metrics.count(catalogue.TASK_MESSAGES, 1, outcome, each.task)
    metrics.observe_runs(outcome, times)
