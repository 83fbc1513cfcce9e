"""A lease-based work queue on Redis Streams.

The public names are those below and those of `workers.jobs` and `workers.testing`. Each is
imported on first use, so a program that only enqueues does not load the engine.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from workers.core.backoff import Backoff
    from workers.core.errors import (
        ConfigurationError,
        InvalidMessageError,
        NotReplicatedError,
        RedisFullError,
        RedisRefusedError,
        RedisUnavailableError,
        ReplyLostError,
        WorkqueueError,
    )
    from workers.core.join_state import JoinState
    from workers.core.steps import LeaseLostError
    from workers.core.task_state import TaskFailedError, TaskState, UnknownMessageError
    from workers.handle import TaskHandle
    from workers.join import Join, JoinHandle
    from workers.lease import Decision, Lease, current_lease
    from workers.prepared import Prepared, aenqueue_all, enqueue_all
    from workers.queue import Queue
    from workers.tasks import Task, TaskQueue
    from workers.worker import Worker

__all__ = [
    "Backoff",
    "ConfigurationError",
    "Decision",
    "InvalidMessageError",
    "Join",
    "JoinHandle",
    "JoinState",
    "Lease",
    "LeaseLostError",
    "NotReplicatedError",
    "Prepared",
    "Queue",
    "RedisFullError",
    "RedisRefusedError",
    "RedisUnavailableError",
    "ReplyLostError",
    "Task",
    "TaskFailedError",
    "TaskHandle",
    "TaskQueue",
    "TaskState",
    "UnknownMessageError",
    "Worker",
    "WorkqueueError",
    "aenqueue_all",
    "current_lease",
    "enqueue_all",
]

_NAMES_IN = {
    "core.backoff": ("Backoff",),
    "core.errors": (
        "ConfigurationError",
        "InvalidMessageError",
        "NotReplicatedError",
        "RedisFullError",
        "RedisRefusedError",
        "RedisUnavailableError",
        "ReplyLostError",
        "WorkqueueError",
    ),
    "core.join_state": ("JoinState",),
    "core.steps": ("LeaseLostError",),
    "core.task_state": ("TaskFailedError", "TaskState", "UnknownMessageError"),
    "handle": ("TaskHandle",),
    "join": ("Join", "JoinHandle"),
    "lease": ("Decision", "Lease", "current_lease"),
    "prepared": ("Prepared", "aenqueue_all", "enqueue_all"),
    "queue": ("Queue",),
    "tasks": ("Task", "TaskQueue"),
    "worker": ("Worker",),
}

if not TYPE_CHECKING:  # or a type checker would accept any misspelt name

    def __getattr__(name: str) -> object:
        for module, names in _NAMES_IN.items():
            if name in names:
                globals()[name] = getattr(import_module(f"workers.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
