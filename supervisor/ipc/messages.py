"""All that is said over the pipes. Moments are on the host's monotonic clock."""

import ctypes
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from workers.broker.recover.recovering import Exit
from workers.broker.settle.requests import SettleRequest
from workers.engine.execution.timed_runs import RunsInProgress
from workers.engine.health.gauges import WorkerStats
from workers.engine.source.seat import Seat
from workers.telemetry.metrics import Gauges, Totals

Cause: TypeAlias = Literal["crash", "stall", "timeout", "recycle", "boot", "signal", "deadline"]


class SharedWithWorker(ctypes.Structure):
    """Shared memory, for what must be known while a handler holds the GIL or the instant after."""

    _fields_ = (
        ("renewed_for_at", ctypes.c_double),  # the supervisor writes
        ("renewed_for_since", ctypes.c_double),  # written before that one, and read after it
        ("idle_until", ctypes.c_double),  # the worker writes when it last woke, or infinity
        ("runs", RunsInProgress),
        ("seat", Seat),
    )


# Orders to a worker.


class Begin:
    """Claim from now on."""


class Quiesce:
    """Stop claiming, and finish the work in hand."""


@dataclass
class Close:
    """Quiesce, leave the lifespan and exit. The sender enforces the deadline."""

    deadline: float


class LogStacks:
    """Log where each thread is."""


# Reports from a worker.


@dataclass
class Ready:
    warnings: Sequence[str] = ()


@dataclass
class BootFailed:
    cause: str


@dataclass
class Report:
    """`totals` holds only what is new since the last report. `stats` are by queue."""

    totals: Totals
    stats: Mapping[str, WorkerStats]


@dataclass
class Retiring:
    """It asks to be replaced."""

    cause: Cause


class Withdrawn:
    """It claims no more, and has given back what it had not started."""


class Quiescent:
    """All its work has ended and been settled."""


@dataclass
class Stuck:
    """It asks to be killed, and for each queue's settlements to be carried out afterwards."""

    cause: Cause
    requests: Mapping[str, Sequence[SettleRequest]]


@dataclass
class Closed:
    cleanly: bool


# To the sidecar, which also takes Close.


@dataclass
class WorkerState:
    name: str
    queues: Sequence[str]
    pid: int
    stats: Mapping[str, WorkerStats]
    is_silent: bool


@dataclass
class ReplicaState:
    """`totals` holds only what this sidecar has not been sent yet."""

    totals: Totals
    started_at: float
    workers: Sequence[WorkerState]
    why_not_ready: str | None
    is_stopping: bool
    sent_at: float
    outbox: Gauges = field(default_factory=dict)
    awaits_the_relay: bool = False  # it may yet send what was left behind


@dataclass
class Release:
    """The worker has been reaped. `crashed`, `is_own` and `had_claims` are as for `release`."""

    worker: str
    queue: str
    crashed: bool = False
    is_own: bool = True
    had_claims: bool = True
    # The entry and delivery count of a run that held the GIL past its timeout.
    timed_out: tuple[bytes, int] | None = None
    requests: Sequence[SettleRequest] = ()
    ended: Exit | None = None


# From the sidecar.


@dataclass
class Released:
    worker: str
    queue: str
    totals: Totals


@dataclass
class Renewed:
    """All the leases of a silent worker's queue. One `is_forced` if its run is to be stopped."""

    worker: str
    queue: str
    at: float
    is_forced: bool


class Drained:
    """Nothing is ready or running in any queue."""


class Alive:
    """The answer to each ReplicaState."""


# From the relay.


@dataclass
class Relayed:
    """As `Relays` has them."""

    gauges: Gauges
    has_looked: bool
    silence: float
