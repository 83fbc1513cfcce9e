"""What is stored for a Django task, and the `TaskResult` that is made from it.

A `Call` is the message's arguments, a `History` is its progress, and an `Outcome` is its result.
"""

import json
from contextlib import suppress
from datetime import datetime
from typing import Any, Self

from django.conf import settings
from django.utils import timezone
from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from workers.contrib.django.compat import (
    FAILED,
    SUCCESSFUL,
    TaskError,
    TaskResult,
    TaskResultStatus,
    normalize_json,
)
from workers.contrib.django.declared import AnyTask
from workers.core.text import plain
from workers.core.values.carried import simplified
from workers.features.results.state import TaskFailedError, TaskState

# Together well within the size that a progress may have.
_MOST_WORKER_IDS, _MOST_ERROR_BYTES = 100, 32_000
# A count that comes from Redis sizes a list.
_MOST_ATTEMPTS = 1_000_000


class Call(BaseModel):
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    priority: int = Field(default=0, ge=-100, le=100)
    run_after: AwareDatetime | None = None
    enqueued_at: AwareDatetime | None = None


class Outcome(BaseModel):
    """It repeats the call, since the message is deleted when it succeeds."""

    call: Call
    value: Any = None


class History(BaseModel):
    """The attempts so far. Each worker adds to what the one before it left."""

    attempts: int = 0
    failures: int = 0
    worker_ids: list[str] = []
    errors: list[tuple[str, str]] = []
    started_at: AwareDatetime | None = None
    last_attempted_at: AwareDatetime | None = None
    finished_at: AwareDatetime | None = None
    has_failed: bool = False

    @classmethod
    def of(cls, state: TaskState) -> Self:
        """With what no worker could note, such as a crash, a stuck thread or a cancel."""
        history = cls()
        with suppress(ValidationError):  # there is none yet, or the task set a progress of its own
            history = cls.model_validate(state.progress)
        is_explained = state.status == "failed" and history.has_failed
        has_ended_badly = state.status in ("failed", "cancelled", "expired")
        if state.failures > history.failures or (has_ended_badly and not is_explained):
            history.add_error(TaskFailedError, state.error or f"its status is {state.status}")
            history.failures, history.finished_at = state.failures, None
        return history

    def count_up_to(self, attempts: int) -> None:
        """A worker that died at once has left no name."""
        unknown = min(attempts - self.attempts, _MOST_WORKER_IDS)
        self.worker_ids = [*self.worker_ids, *[""] * unknown][-_MOST_WORKER_IDS:]
        self.attempts = max(attempts, self.attempts)

    def add_error(self, kind: type[BaseException], traceback: str) -> None:
        self.errors.append((f"{kind.__module__}.{kind.__qualname__}", traceback))
        while len(json.dumps(self.errors)) > _MOST_ERROR_BYTES:
            if len(self.errors) > 1:
                del self.errors[0]
            else:
                path, text = self.errors[0]
                kept = len(text) // 4
                self.errors[0] = path, f"{text[:kept]}\n[cut]\n{text[-kept:]}"


def as_json(value: object) -> Any:
    """As Django has it, and as it will be read back: tuples are lists, and Enums their values."""
    return simplified(normalize_json(value))


def result_id(queue_name: str, message_id: str) -> str:
    """`get_result` is given nothing else to find the queue by."""
    return f"{plain(queue_name)}:{message_id}"


def task_as_called(declared: AnyTask, call: Call, backend: str, queue_name: str) -> AnyTask:
    run_after = _for_django(call.run_after)
    return declared.using(
        priority=call.priority, queue_name=queue_name, run_after=run_after, backend=backend
    )


def task_result(
    task: AnyTask,
    message_id: str,
    status: TaskResultStatus,
    call: Call,
    history: History,
    value: Any = None,
) -> "TaskResult[Any]":
    forgotten = min(history.attempts, _MOST_ATTEMPTS) - len(history.worker_ids)
    is_finished = status in (SUCCESSFUL, FAILED)
    result: TaskResult[Any] = TaskResult(
        task=task,
        id=result_id(task.queue_name, message_id),
        status=status,
        enqueued_at=_for_django(call.enqueued_at),
        started_at=_for_django(history.started_at),
        last_attempted_at=_for_django(history.last_attempted_at),
        finished_at=_for_django(history.finished_at) if is_finished else None,
        args=call.args,
        kwargs=call.kwargs,
        backend=task.backend,
        errors=[TaskError(exception_class_path=p, traceback=text) for p, text in history.errors],
        worker_ids=[""] * forgotten + history.worker_ids,  # Django counts attempts by them
    )
    object.__setattr__(result, "_return_value", value)
    return result


def _for_django(moment: datetime | None) -> datetime | None:
    if moment is None or settings.USE_TZ:
        return moment
    return moment.astimezone(timezone.get_default_timezone()).replace(tzinfo=None)
