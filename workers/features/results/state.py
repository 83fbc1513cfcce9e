"""What can be known of a task's message."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from workers.core.errors import WorkqueueError

Status: TypeAlias = Literal["pending", "processing", "succeeded", "failed", "cancelled", "expired"]


@dataclass(frozen=True)
class TaskState:
    """`error` says why it failed or, while it waits for a retry, what it raised last."""

    status: Status
    progress: Any = None
    error: str | None = None
    failures: int = 0


class UnknownMessageError(WorkqueueError, LookupError):
    """No message of this task has the id, or nothing is kept of it any more."""


class TaskFailedError(WorkqueueError):
    """The task has ended without a result. `state` says how."""

    def __init__(self, text: str, state: TaskState) -> None:
        super().__init__(text, state)
        self.state = state

    def __str__(self) -> str:
        return str(self.args[0])
