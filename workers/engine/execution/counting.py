"""Turns runs into metrics, and into the figures for each task."""

from collections import defaultdict
from collections.abc import Sequence

from workers.core.settlement import ACK
from workers.engine.shared.message import Message
from workers.engine.shared.run import Run
from workers.features.figures.figures import HANDLER, UNKNOWN, Figures, Verdict
from workers.features.figures.tally import Tally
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


def tally_finished(tally: Tally, runs: Sequence[Run]) -> None:
    """Before they are settled, so that their figures go with their settlements."""
    tally.begin_batch(runs[-1].message.claim.clock_offset)
    successes: defaultdict[str | None, list[float]] = defaultdict(list)
    for run in runs:
        if run.settlement is ACK and not (run.verdict or run.cancelled):
            successes[run.task].append(run.finished_at - run.started_at)
        elif verdict := _verdict_on(run):
            figures = _figures_of(tally, run.task, run)
            figures.count(verdict)
            if run.returned_at and verdict != "crashed":
                figures.observe([run.finished_at - run.started_at])
    for task, times in successes.items():
        figures = _figures_of(tally, task, runs[0])
        figures.succeeded += len(times)
        figures.observe(times)


def tally_refused_ack(tally: Tally, run: Run) -> None:
    """It has been counted already, and has failed after all."""
    if verdict := _verdict_on(run):
        tally.begin_batch(run.message.claim.clock_offset)
        figures = _figures_of(tally, run.task, run)
        figures.count(verdict, -1)
        figures.count("failed")


def _figures_of(tally: Tally, task: str | None, run: Run) -> Figures:
    return tally.of(task or (UNKNOWN if run.context.consumer.tasks else HANDLER))


def _verdict_on(run: Run) -> Verdict | None:
    """None if it never started, or was cancelled, which says nothing of its task."""
    how = run.settlement
    if not (how and run.started_at) or run.cancelled or run.verdict == "uncounted":
        return None
    if run.verdict:
        return run.verdict
    if how.action == "ack":
        return "succeeded"
    if not (how.error or how.action in ("park", "invalid")):
        return "retried"
    is_late = run.has_timed_out or run.is_overdue
    return "timed_out" if is_late or "SoftTimeoutError" in (how.cause or "") else "failed"
