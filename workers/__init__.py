"""A lease-based work queue on Redis Streams.

The public names are those below and those of `workers.jobs` and `workers.testing`.
"""

from workers.api.handle import TaskHandle
from workers.api.join import Join, JoinHandle
from workers.api.lease import Lease, current_lease
from workers.api.pool import Pool
from workers.api.prepared import Prepared, aenqueue_all, enqueue_all
from workers.api.queue import Queue
from workers.api.schedules import Schedules
from workers.api.tasks import Task, TaskQueue
from workers.api.worker import Worker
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
from workers.core.interrupts import SoftTimeoutError
from workers.core.settlement import Decision
from workers.features.endings.ending import Ending
from workers.features.joins.state import JoinState
from workers.features.results.state import TaskFailedError, TaskState, UnknownMessageError
from workers.features.schedules.records import ScheduleState, UnknownScheduleError
from workers.features.steps.run import LeaseLostError
from workers.features.task_limits.options import Limit

__all__ = [
    "Backoff",
    "ConfigurationError",
    "Decision",
    "Ending",
    "InvalidMessageError",
    "Join",
    "JoinHandle",
    "JoinState",
    "Lease",
    "LeaseLostError",
    "Limit",
    "NotReplicatedError",
    "Pool",
    "Prepared",
    "Queue",
    "RedisFullError",
    "RedisRefusedError",
    "RedisUnavailableError",
    "ReplyLostError",
    "ScheduleState",
    "Schedules",
    "SoftTimeoutError",
    "Task",
    "TaskFailedError",
    "TaskHandle",
    "TaskQueue",
    "TaskState",
    "UnknownMessageError",
    "UnknownScheduleError",
    "Worker",
    "WorkqueueError",
    "aenqueue_all",
    "current_lease",
    "enqueue_all",
]
