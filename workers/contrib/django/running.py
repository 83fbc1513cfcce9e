"""The side that runs in a worker: each attempt's context, history and signals."""

import functools
import logging
import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from asgiref.sync import sync_to_async

from workers.api.lease import current_lease
from workers.api.tasks import TaskQueue
from workers.api.worker_lease import WorkerLease, run_of
from workers.contrib.django import declared
from workers.contrib.django.backend import TaskBackend, backends, has_receivers
from workers.contrib.django.client import client_for
from workers.contrib.django.compat import (
    FAILED,
    RUNNING,
    SUCCESSFUL,
    TaskContext,
    TaskResult,
    TaskResultStatus,
    signals,
)
from workers.contrib.django.declared import AnyTask
from workers.contrib.django.options import QueueConfig
from workers.contrib.django.records import (
    Call,
    History,
    Outcome,
    as_json,
    task_as_called,
    task_result,
)
from workers.core import settlement, tracebacks
from workers.core.callables import is_async
from workers.core.errors import ConfigurationError, WorkqueueError
from workers.core.interrupts import call_app
from workers.declarations import registry
from workers.engine.execution.failures import after_failure, waits_before_failure
from workers.features.endings.ending import REPORTED_FIELD, Ending, call_in
from workers.features.results.state import TaskFailedError

log = logging.getLogger(__name__)

_attempt: ContextVar["Attempt"] = ContextVar("attempt")
_served: dict[str, tuple[TaskQueue, set[str]]] = {}  # by key, with the paths of its tasks


def serve_backends() -> bool:
    """Declare the queues of the TASKS setting, and return whether it has any backend of ours."""
    for backend in backends():
        backend.discover_tasks()
    for backend in backends() if declared.tasks else ():
        for queue in backend.queue_configs.values():
            _serve(backend, queue)
    return bool(backends())


def serve_queue(key: str) -> None:
    """Declare just this one, with the tasks that are known by now."""
    for backend in backends():
        for queue in backend.queue_configs.values():
            if queue.key == key:
                _serve(backend, queue)


def _serve(backend: TaskBackend, queue: QueueConfig) -> None:
    """Every queue takes every task, since `using(queue_name=...)` can send one to any."""
    if queue.key not in _served:
        if any(consumer.key == queue.key for consumer in registry.consumers()):
            raise ConfigurationError(
                f"both the TASKS setting and the project's code declare the queue "
                f"{queue.key!r}: rename one, or give the backend a key_prefix"
            )
        _served[queue.key] = queue.task_queue(functools.partial(Attempt, backend, queue)), set()
    (tasks, paths), on_end = _served[queue.key], _Finished(backend, queue)
    for path, task in declared.tasks.items():
        if path not in paths:
            tasks.task(name=path, on_end=on_end, **queue.options_of(task))(_function_for(task))
            paths.add(path)


@dataclass
class _Finished:
    """Sends `task_finished`. It is false, and so asks for no calls, while nobody would hear."""

    _backend: TaskBackend
    _queue: QueueConfig

    def __bool__(self) -> bool:
        return has_receivers()

    def __call__(self, ending: Ending) -> None:
        lease: Any = current_lease()
        record = call_in(run_of(lease).message.fields).record
        result = self._backend.result_in(record, self._queue.name, ending.id)
        answers = signals.task_finished.send_robust(type(self._backend), task_result=result)
        for _, answer in answers:
            if isinstance(answer, Exception):
                raise answer


def _function_for(task: AnyTask) -> Callable[[Call], Any]:
    def run(call: Call) -> Outcome:
        attempt = _attempt.get()
        return attempt.returned(attempt.call_task())

    async def arun(call: Call) -> Outcome:
        attempt = _attempt.get()
        return attempt.returned(await attempt.call_task())

    return arun if is_async(task.func) else run


class Attempt:
    """A hook, so that it also sees a timeout, or a return value that cannot be stored."""

    def __init__(
        self, backend: TaskBackend, queue: QueueConfig, message: dict[str, Any], lease: Any
    ) -> None:
        self._sender = type(backend)
        self._queue = queue
        self._lease: WorkerLease = lease
        self._call: Call = message["call"]
        task = declared.tasks[lease.task]
        self._task = task_as_called(task, self._call, backend.alias, queue.name)
        self._history = History()
        self._value: Any = None

    def __enter__(self) -> None:
        _attempt.set(self)
        self._start()

    def __exit__(self, kind: object, error: BaseException | None, frames: object) -> None:
        self._finish(error)

    # Receivers of signals may use the ORM, which refuses to run on an event loop.

    async def __aenter__(self) -> None:
        _attempt.set(self)
        await sync_to_async(self._start)()

    async def __aexit__(self, kind: object, error: BaseException | None, frames: object) -> None:
        await sync_to_async(self._finish)(error)

    def call_task(self) -> Any:
        result = self._result(RUNNING)  # with a copy of the arguments
        context = [TaskContext(task_result=result)] if self._task.takes_context else []
        return call_app(self._task.func, *context, *result.args, **result.kwargs)

    def returned(self, value: object) -> Outcome:
        self._value = as_json(value)
        return Outcome(call=self._call, value=self._value)

    def _start(self) -> None:
        lease, now = self._lease, datetime.now(UTC)
        if lease.delivery > 1:
            with suppress(WorkqueueError):  # the history is not worth an attempt
                if record := client_for(self._queue).read(lease.id, None, whole=True):
                    self._history = History.of(record.state)
        history = self._history
        history.count_up_to(lease.delivery)
        history.worker_ids[-1:] = [f"{socket.gethostname()}:{os.getpid()}"]
        history.started_at, history.last_attempted_at = history.started_at or now, now
        history.failures, history.finished_at, history.has_failed = lease.failures, None, False
        lease.progress(history)
        self._send(signals.task_started, RUNNING)

    def _finish(self, error: BaseException | None) -> None:
        lease, history, run = self._lease, self._history, run_of(self._lease)
        if lease.cancelled:
            return
        how = run.requested or settlement.ACK
        if error is not None:
            for seconds in waits_before_failure(run, error):
                time.sleep(seconds)
            how = after_failure(run, error, tracebacks.describe(error))
            if how.error:
                history.add_error(type(error), how.error)
                history.failures += 1
        if how.action == "park":
            lease.reject(str(how.reason))  # or a shutdown that begins now would give it back
            history.has_failed = True
            if not how.error:
                history.add_error(TaskFailedError, str(how.reason))
        if how.action in ("ack", "park"):
            history.finished_at = datetime.now(UTC)
        lease.progress(history)
        is_reported = REPORTED_FIELD in run.message.own or run.context.options.reported
        if history.finished_at and not (lease.lost or is_reported):  # for Django's own log line
            status = FAILED if history.has_failed else SUCCESSFUL
            self._send(signals.task_finished, status)

    def _send(self, signal: Any, status: TaskResultStatus) -> None:
        """A receiver's error must not make the task fail or run again."""
        for _, answer in signal.send_robust(self._sender, task_result=self._result(status)):
            if isinstance(answer, Exception):  # by default, Django shows it only under DEBUG
                log.error("a receiver of a task's signal failed", exc_info=answer)

    def _result(self, status: TaskResultStatus) -> "TaskResult[Any]":
        lease = self._lease
        return task_result(self._task, lease.id, status, self._call, self._history, self._value)
