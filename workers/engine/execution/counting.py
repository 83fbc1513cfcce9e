"""Turns settled runs into metrics."""

from collections import defaultdict
from collections.abc import Sequence

from workers.engine.shared.message import Message
from workers.engine.shared.run import Run
from workers.telemetry import catalogue
from workers.telemetry.metrics import MetricBuffer


def record_settled(
    metrics: MetricBuffer, outcome: str, runs: Sequence[Run], clock_offset: float
) -> None:
    """`clock_offset` is Redis's clock minus ours, in seconds."""
    metrics.count(catalogue.MESSAGES, len(runs), outcome)
    if runs[0].context.consumer.tasks:
        _record_by_task(metrics, outcome, runs)
    else:
        times = [run.returned_at - run.started_at for run in runs if run.returned_at]
        metrics.observe(catalogue.PROCESSING, times, outcome)
    waits = [
        run.started_at + clock_offset - _ready_since(run.message)
        for run in runs
        if run.started_at and run.message.count == 1
    ]
    metrics.observe(catalogue.WAIT, [wait if wait > 0 else 0.0 for wait in waits])


def _ready_since(message: Message) -> float:
    """On Redis's clock. An entry's id is MILLISECOND-SEQUENCE."""
    if message.arrival:
        return int(message.arrival) / 1e6
    return float(message.entry.partition(b"-")[0]) / 1e3


def _record_by_task(metrics: MetricBuffer, outcome: str, runs: Sequence[Run]) -> None:
    """Only a declared task has a name here, so a name from the wire creates no series."""
    times: defaultdict[str, list[float]] = defaultdict(list)
    for run in runs:
        if run.returned_at:
            times[run.task or ""].append(run.returned_at - run.started_at)
        elif run.task:
            metrics.count(catalogue.TASK_MESSAGES, 1, outcome, run.task)
    metrics.observe_runs(outcome, times)
