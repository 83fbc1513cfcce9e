"""Takes one of Celery's messages through Celery's own strategy, request and tracer."""

import time
from contextlib import suppress
from typing import Any

from billiard.einfo import ExceptionWithTraceback
from celery import signals
from celery.exceptions import Ignore, InvalidTaskError, NotRegistered, Retry
from celery.worker import state

from workers.contrib.celery.canvas import Effects
from workers.contrib.celery.current import running
from workers.contrib.celery.envelopes import ENVELOPE_FIELD
from workers.contrib.celery.journal import GaveUpError, Past
from workers.contrib.celery.pool import lost
from workers.contrib.celery.process import Process
from workers.contrib.celery.verdicts import verdict_on
from workers.core import settlement, tracebacks
from workers.core.envelope import field_of
from workers.engine.shared.run import Run

# By these words hooks.lua knows that Celery has heard of the ending.
FAILED = "it failed in Celery"
_NO_PAST = Past()


class Delivery:
    def __init__(self, process: Process, run: Run) -> None:
        self.message: Any = None
        self.failure: Any = None
        self._process, self._journal, self._run = process, process.journal, run
        self._envelope = field_of(run.message.fields, ENVELOPE_FIELD) or b""
        self._has_begun = self._is_requeued = False

    def handle(self) -> None:
        running.set(self)
        try:
            self._handle()
        except GaveUpError:
            self._run.request(settlement.RELEASE)

    def begin(self) -> None:
        self._has_begun = True
        self._journal.started(self._run)

    def note_progress(self) -> None:
        self._run.note_step()

    def put_off(self, seconds: float) -> None:
        self._run.request(settlement.retry(seconds))

    def _handle(self) -> None:
        run, node = self._run, self._process.node
        try:
            message, name, body = self._process.envelopes.open(self._envelope)
            task, run.subject = node.app.tasks[name], str(message.headers.get("id") or "")
        except NotRegistered:
            self._park("it names a task that the app lacks")
            return
        except Exception as error:  # a decoder may raise anything, and quote the payload
            self._park(f"its message cannot be decoded ({type(error).__name__})", error)
            return
        self._journal.hear_notices(run)
        past = _NO_PAST if run.message.count == 1 else self._journal.past_of(run)
        effects = Effects(task, run, self._journal, node.broker, past)
        if past.stage == "failed":
            self._park("its worker was lost before its traceback was stored")
        elif past.stage == "done" or effects.was_passed_on:
            return
        elif past.has_started and not (task.acks_late or past.effects.get("outcome")):
            self._report_lost()
        else:
            if past.stage and not past.effects:  # or Celery might skip the effects that are left
                message.delivery_info["redelivered"] = True
            self._execute(task, name, message, body)
        effects.finish()
        self._settle(task)

    def _execute(self, task: Any, name: str, message: Any, body: Any) -> None:
        strategy, self.message = self._process.strategy_of(name, task), message
        try:
            strategy(message, body, _acknowledge, self._reject, ())
        except InvalidTaskError as error:
            signals.task_rejected.send(self._process.node.consumer, message=message, exc=error)
            self._park("its message is no valid call", error)
        finally:
            if request := state.requests.get(message.headers.get("id")):
                state.task_ready(request)

    def _report_lost(self) -> None:
        """It had started, and so must not run again."""
        request = self._process.envelopes.request_in(self._envelope, self._process.eventer)
        request.acknowledged, failure = True, lost("it was killed while this task ran")
        self.failure = None if _has_succeeded(request) else failure
        if self.failure:
            request.on_failure(failure)

    def _reject(self, logger: object, errors: object, requeue: bool = False) -> None:
        self._is_requeued = requeue

    def _settle(self, task: Any) -> None:
        run, error = self._run, self.failure and self.failure.exception
        error = error.exc if isinstance(error, ExceptionWithTraceback) else error
        run.verdict = verdict_on(run, error, has_begun=self._has_begun)
        if self._is_requeued:
            self._journal.requeued(run)
            self.put_off(0)
            return
        has_failed = self.failure and not isinstance(error, (Retry, Ignore, *task.throws))
        if has_failed:
            cause = tracebacks.cause_of(error)
            text = tracebacks.bounded(self.failure.traceback)
            run.request(settlement.park(FAILED)._replace(error=text, cause=cause))
        if self._has_begun:
            self._journal.ended(run, "failed" if has_failed else "done")

    def _park(self, why: str, error: Exception | None = None) -> None:
        text = None if error is None else tracebacks.bounded(tracebacks.describe(error))
        self._run.request(settlement.park(f"{FAILED}: {why}")._replace(error=text))


class Timer:
    """Stands where Celery's timer would hold a task until its `eta`, which Redis does here."""

    def __init__(self, consumer: Any) -> None:
        self._consumer = consumer

    def call_at(self, moment: float, _: object, args: tuple[Any, ...], **options: object) -> None:
        if (left := moment - time.time()) > 0:
            running.get().put_off(left)
        else:
            self._consumer.on_task_request(args[0])

    def increment_eventually(self) -> None:
        """It stands for Celery's prefetch count too."""


def _acknowledge(logger: object, errors: object) -> None:
    """The message stays until the run is over. The journal keeps it from starting twice."""


def _has_succeeded(request: Any) -> bool:
    with suppress(Exception):  # there may be no backend
        return bool(request.task.backend.get_state(request.id) == "SUCCESS")
    return False
