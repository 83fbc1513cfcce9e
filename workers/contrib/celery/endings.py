"""Tells Celery's backend, errbacks and signals of an ending that no run of the task has seen."""

from contextlib import suppress
from typing import Any

from celery import signals
from celery.exceptions import NotRegistered

from workers.contrib.celery.canvas import Effects
from workers.contrib.celery.envelopes import ENVELOPE_FIELD
from workers.contrib.celery.pool import lost
from workers.contrib.celery.process import Process
from workers.core.envelope import field_of
from workers.engine.shared.run import Run
from workers.features.endings.ending import Ending, call_in


def report(process: Process, run: Run, ending: Ending) -> None:
    envelope, request = field_of(run.message.fields, ENVELOPE_FIELD) or b"", None
    with suppress(Exception):  # there is nobody to tell of a message that cannot be read
        request = process.envelopes.request_in(envelope, process.eventer)
    if request is None:
        return
    request.acknowledged, node, error = True, process.node, ending.error or ""
    process.strategy_of(request.task.name, request.task)
    effects = Effects(None, run, process.journal, node.broker, process.journal.past_of(run))
    if ending.status != "failed":
        has_run = bool(call_in(run.message.fields).record.deliveries)
        reason = "terminated" if has_run else "revoked"
        request._announce_revoked(reason, has_run, 15 if has_run else None, False)  # noqa: SLF001
    elif request.type not in node.app.tasks:
        unknown = NotRegistered(request.type)
        _mark_as_failure(request, unknown)
        facts = {"message": request.message, "exc": unknown, "name": request.type, "id": request.id}
        signals.task_unknown.send(sender=node.consumer, **facts)
    elif "TimeoutError" in error:
        request.on_timeout(
            False, request.time_limits[0] or request.task.time_limit or node.worker.time_limit
        )
    elif "crash" in error:
        failure = lost("this task has ended its process again and again")
        request.on_failure(failure)
        if request.task.acks_late and request.task.reject_on_worker_lost:  # Celery would go on
            _mark_as_failure(request, failure.exception.exc)
    effects.finish()


def _mark_as_failure(request: Any, error: BaseException) -> None:
    context = request._context  # noqa: SLF001
    request.task.backend.mark_as_failure(request.id, error, request=context)
