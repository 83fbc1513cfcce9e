"""A lease-based work queue on Redis Streams.

The public names are those below and those of `workers.jobs` and `workers.testing`.
"""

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
