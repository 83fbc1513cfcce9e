"""A lease-based work queue on Redis Streams.

The public names are those below and those of `workers.jobs` and `workers.testing`.
"""

from workers.core.backoff import Backoff
from workers.core.errors import (
    ConfigurationError,
    InvalidMessageError,
    RedisFullError,
    RedisUnavailableError,
    ReplyLostError,
    WorkqueueError,
)
from workers.lease import Decision, Lease
from workers.queue import Queue
from workers.worker import Worker

__all__ = [
    "Backoff",
    "ConfigurationError",
    "Decision",
    "InvalidMessageError",
    "Lease",
    "Queue",
    "RedisFullError",
    "RedisUnavailableError",
    "ReplyLostError",
    "Worker",
    "WorkqueueError",
]
