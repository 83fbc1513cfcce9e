"""The side that a Django project talks to: enqueueing, results and system checks."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from django.core import checks
from django.db import DEFAULT_DB_ALIAS
from django.utils import timezone

from workers.api import stand_in
from workers.api.outbox import Contents
from workers.contrib.django import declared
from workers.contrib.django.client import client_for
from workers.contrib.django.compat import (
    FAILED,
    READY,
    RUNNING,
    SUCCESSFUL,
    BaseTaskBackend,
    InvalidTask,
    TaskResult,
    TaskResultDoesNotExist,
    signals,
    task_backends,
)
from workers.contrib.django.declared import AnyTask
from workers.contrib.django.options import QueueConfig, queues_of
from workers.contrib.django.outbox import writing as outbox
from workers.contrib.django.records import (
    Call,
    History,
    Outcome,
    as_json,
    result_id,
    task_as_called,
    task_result,
)
from workers.contrib.django.task import Task
from workers.core.codec import Codec
from workers.core.errors import ConfigurationError
from workers.declarations.task_options import metadata_of, to_overrides
from workers.features.results.store import Record

_STATUSES = {"pending": READY, "processing": RUNNING, "succeeded": SUCCESSFUL}
_LONGEST_RESULT_ID, _LONGEST_MESSAGE_ID = 64, 32
_OUTCOMES, _CALLS = Codec[Outcome](Outcome), Codec[Any](Any)


class TaskBackend(BaseTaskBackend):
    """The backend for `django.tasks`. Each of its `QUEUES` is a `TaskQueue`.

    **Results**

    - `id` is `QUEUE:ID`. It can be guessed, so check permissions before you show a result.
    - `status` is `READY` also before a retry, `RUNNING` from the claim, and `FAILED` for a dead
      letter and after a cancel. A cancelled task's arguments and times are not kept.
    - `errors` has one for each failed attempt, up to 32 kB. Where nothing was raised, its class is
      `TaskFailedError`. `exception_class` imports a stored path, so if others can write to your
      Redis, read `exception_class_path`.
    - `attempts` counts deliveries, also those cut short. `worker_ids` has the last 100.
    - An attempt shows within a second. Attempts are stored as the message's progress, so a task
      that calls `lease.progress` hides them until it ends.
    - `dead retry` makes a result `READY`, and clears its errors and start times.

    **Signals**

    `task_enqueued` is sent once the message is stored or in the outbox, and `task_started` before
    each attempt. An error in a receiver of that is only logged. A duplicate by `id` or `dedup`
    sends `task_enqueued` too, with the first message's id.

    `task_finished` is an `on_end`: a worker sends it at least once, after the ending is stored,
    also for a crash, a timeout, an expiry or a cancel. If a receiver raises, it is sent to all of
    them again later. Connect them before workers start, as in `AppConfig.ready`.

    **System checks**

    - `workqueue.E001`: an option is unknown, or has a bad value.
    - `workqueue.E002`: two backends have a queue with the same key.
    - `workqueue.W001`: a queue's name has over 31 characters, so result ids can pass 64.
    """

    task_class = Task

    supports_defer = True
    supports_async_task = True
    supports_priority = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        self.queue_configs = queues_of(alias, params)
        super().__init__(alias, params)
        database = self.options.get("outbox")
        self._outbox: str | None = DEFAULT_DB_ALIAS if database is True else database or None
        queues = self.queue_configs.values()
        self.supports_get_result = all(queue.options["keep_result"] for queue in queues)

    def validate_task(self, task: AnyTask) -> None:
        super().validate_task(task)
        if task.name == "<lambda>":
            raise InvalidTask("A worker finds a task by its name, so define it with def.")
        declared.add(task)

    def enqueue(
        self, task: AnyTask, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> "TaskResult[Any]":
        self.validate_task(task)
        queue, run_after = self.queue_configs[task.queue_name], task.run_after
        if run_after and timezone.is_naive(run_after):
            run_after = timezone.make_aware(run_after, timezone.get_default_timezone())
        call = Call(
            args=as_json(args),
            kwargs=as_json(kwargs),
            priority=task.priority,
            run_after=run_after,
            enqueued_at=datetime.now(UTC),
        )
        # As JSON, the arguments' integer keys would be text before the codec has seen them.
        fields = call.model_dump(mode="json", exclude_defaults=True, exclude={"args", "kwargs"})
        given = {"args": call.args, "kwargs": call.kwargs}
        arguments = {"call": {name: each for name, each in given.items() if each} | fields}
        options = {"at": run_after, "priority": call.priority or None}
        options |= getattr(task, "enqueue_options", {})
        metadata = metadata_of(task.module_path, _overrides_of(task, queue), options)
        message = {"task": task.module_path, "args": arguments}
        client = client_for(queue)
        if self._outbox:
            contents = Contents([(client, client.envelope(message, metadata))])
            message_id = outbox.write(contents, self._outbox)
        else:
            message_id = client.enqueue(message, metadata)
        result = task_result(task, message_id, READY, call, History())
        signals.task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> "TaskResult[Any]":
        for name, queue in self.queue_configs.items():  # both names and ids may have colons
            before, _, message_id = str(result_id).partition(f"{name}:")
            is_own = not before and message_id and message_id.isprintable()
            if is_own and (record := self._read(queue, message_id)):
                return self.result_in(record, name, message_id)
        raise TaskResultDoesNotExist(
            f"no task has the id {result_id!r:.80}, or its keep_result has passed"
        )

    def result_in(self, record: Record, name: str, message_id: str) -> "TaskResult[Any]":
        if record.task not in declared.tasks:
            self.discover_tasks()
        if record.task not in declared.tasks:
            raise TaskResultDoesNotExist(
                f"{result_id(name, message_id)!r:.80} is a message for {record.task!r:.200}, which "
                "is not a declared task here: if it should be, add its module to OPTIONS['modules']"
            )
        outcome, history = _outcome_in(record), History.of(record.state)
        history.count_up_to(record.deliveries)
        if record.parked_at and not history.finished_at:
            history.finished_at = datetime.fromtimestamp(record.parked_at / 1000, UTC)
        task = task_as_called(declared.tasks[record.task], outcome.call, self.alias, name)
        status = _STATUSES.get(record.state.status, FAILED)
        return task_result(task, message_id, status, outcome.call, history, outcome.value)

    def discover_tasks(self) -> None:
        declared.discover(self.options.get("modules", ()))

    def check(self, **kwargs: Any) -> list[checks.CheckMessage]:
        return [problem for queue in self.queue_configs.values() for problem in self._check(queue)]

    def _read(self, queue: QueueConfig, message_id: str) -> Record | None:
        """The outbox first, since a message may leave that for Redis meanwhile."""
        if self._outbox and (waiting := outbox.waiting_record(queue.key, message_id, self._outbox)):
            return waiting
        return client_for(queue).read(message_id, stand_in.current, whole=True)

    def _check(self, queue: QueueConfig) -> Iterator[checks.CheckMessage]:
        where = f"TASKS[{self.alias!r}]"
        try:
            queue.task_queue()
            self._check_tasks(queue)
            if self._outbox:
                outbox.model_for(self._outbox)
        except ConfigurationError as error:
            yield checks.Error(str(error), obj=where, id="workqueue.E001")
        for other in backends():
            keys = [each.key for each in other.queue_configs.values()]
            if other.alias < self.alias and queue.key in keys:
                yield checks.Error(
                    f"TASKS[{other.alias!r}] also has a queue with the key {queue.key!r}.",
                    hint="Rename one of the queues, or set key_prefix in OPTIONS.",
                    obj=where,
                    id="workqueue.E002",
                )
        if len(result_id(queue.name, "")) + _LONGEST_MESSAGE_ID > _LONGEST_RESULT_ID:
            yield checks.Warning(
                f"Result ids of the queue {queue.name!r} can be longer than the "
                f"{_LONGEST_RESULT_ID} characters that Django promises.",
                hint="Give the queue a shorter name. A key_prefix does not count.",
                obj=where,
                id="workqueue.W001",
            )

    def _check_tasks(self, queue: QueueConfig) -> None:
        if queue.tasks:
            self.discover_tasks()
        for path in queue.tasks.keys() - declared.tasks.keys():
            raise ConfigurationError(f"OPTIONS['tasks'] names {path!r}, which is no declared task")
        for task in declared.tasks.values():
            _overrides_of(task, queue)


def _overrides_of(task: AnyTask, queue: QueueConfig) -> dict[str, Any]:
    """What a producer must know of a task's options."""
    own = queue.options_of(task)
    checked = to_overrides(client_for(queue).spec, own) if own else {}
    return {"keep_result": queue.keep_result, "on_end": has_receivers(), **checked}


def has_receivers() -> bool:
    """Of `task_finished`, besides Django's own, which logs. Each ending then costs a message."""
    return len(signals.task_finished.receivers) > 1


def backends() -> list[TaskBackend]:
    return [backend for backend in task_backends.all() if isinstance(backend, TaskBackend)]


def _outcome_in(record: Record) -> Outcome:
    """A message that was cancelled or is malformed has no call to show."""
    with suppress(ValueError, KeyError, TypeError):
        if record.result:
            return _OUTCOMES.decode(record.result)
        return Outcome(call=_CALLS.decode(record.payload or b"{}")["args"]["call"])
    return Outcome(call=Call())
