"""What can be known of a task's message."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from workers.core.errors import WorkqueueError

Status: TypeAlias = Literal["pending", "processing", "succeeded", "failed", "cancelled", "expired"]


@dataclass(frozen=True)
class TaskState:
    """What is known of one call of a task."""

    status: Status
    """Where the message is.

    - `pending`: ready, delayed or waiting for a retry.
    - `processing`: held by a worker.
    - `succeeded`: acknowledged.
    - `failed`: a dead letter. `dead retry` makes it `pending`, and `dead purge` `cancelled`.
    - `cancelled`: cancelled, purged or replaced.
    - `expired`: it did not start by its `expires`.
    """
    progress: Any = None
    """The last value given to `lease.progress`."""
    error: str | None = None
    """Why it failed or, until it ends, what its last run raised."""
    failures: int = 0
    """How many runs raised or timed out."""


class UnknownMessageError(WorkqueueError, LookupError):
    """No message of this task has the id, or nothing is kept of it any more."""


class TaskFailedError(WorkqueueError):
    """The task has ended without a result. Its own exception is never rebuilt."""

    def __init__(self, text: str, state: TaskState) -> None:
        super().__init__(text, state)
        self.state = state
        """How it ended."""

    def __str__(self) -> str:
        return str(self.args[0])
