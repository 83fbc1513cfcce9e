"""Logs and counts what became of messages that no handler was given."""

import logging

from workers.broker.recover.recovering import Recovery
from workers.engine.shared.context import WorkerContext
from workers.telemetry import catalogue
from workers.telemetry.metrics import MetricBuffer

log = logging.getLogger(__name__)

EXPIRED = "expired: it did not start in time, and is dropped"


def report_ending(context: WorkerContext, message_id: str, task: str, outcome: str) -> None:
    """For one that a poll has ended."""
    context.metrics.count(catalogue.MESSAGES, label=outcome)
    fields = {**context.log_fields, "message_id": message_id}
    if task in context.consumer.tasks:
        context.metrics.count(catalogue.TASK_MESSAGES, label=outcome, task=task)
        fields["task"] = task
    if outcome == "expired":
        log.warning(EXPIRED, extra=fields)
    else:
        log.error("parked: it has too many fields to wait in the backlog", extra=fields)


def report_recovery(recovery: Recovery, queue: str, metrics: MetricBuffer, which: str) -> None:
    if recovery.recovered:
        log.info("released %d message(s) %s", recovery.recovered, which, extra={"queue": queue})
    for message_id in recovery.parked:
        metrics.count(catalogue.MESSAGES, label="parked")
        fields = {"queue": queue, "message_id": message_id.decode(errors="replace")}
        log.error("parked: it has crashed its worker max_crashes times", extra=fields)
