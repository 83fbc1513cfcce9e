"""Who a worker is, and what every part of it may know."""

import os
import re
import secrets
import socket
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Protocol

from workers.broker.keys import WORKER_PREFIX
from workers.core.clock import monotonic
from workers.declarations.consumer import Consumer
from workers.declarations.options import QueueOptions
from workers.declarations.pools import Workload
from workers.engine.shared.app_calls import AppCalls
from workers.engine.shared.condition import Condition
from workers.engine.shared.failstop import FailStop
from workers.engine.shared.variables import Variables
from workers.engine.shared.wakeup import Activity, Wakeup
from workers.redis.address import Address
from workers.telemetry.failure_log import FailureLog
from workers.telemetry.metrics import MetricBuffer


def new_replica_name() -> str:
    """The host's name alone is not unique: during a deploy two dynos share one."""
    host = os.environ.get("DYNO") or socket.gethostname()
    return f"{re.sub(r'[^A-Za-z0-9.-]', '-', host)[:63]}-{secrets.token_hex(3)}"


def new_worker_name(replica: str) -> str:
    return f"{WORKER_PREFIX}{replica}:{secrets.token_hex(4)}"


class StopSignal(Protocol):
    """A worker process's: see supervisor/worker/stop_signal.py."""

    def look_for_reaped_children(self) -> None: ...
    def waits(self) -> Iterable[float]: ...


class MainThread(Protocol):
    """A worker process's: see supervisor/worker/main_thread.py."""

    def run_soon(self, job: Callable[[], None]) -> None: ...
    def interrupt(self) -> None: ...
    def take_back_signals(self) -> None: ...


@dataclass(frozen=True)
class Host:
    """What the process around a worker offers it. With no supervisor, that is nothing."""

    replica: str = field(default_factory=new_replica_name)
    name: str = ""
    can_kill: bool = False
    # How many connections the replica needs of a server.
    connections_to: Callable[[Address], int] = lambda _: 0
    # Until when, and since when, the sidecar has renewed a queue's leases without a lapse.
    renewed_for: Callable[[], tuple[float, float]] = lambda: (0, 0)
    publish_idle_until: Callable[[float], None] = lambda _: None
    # Asks for a report to the supervisor, which an idle worker seldom sends by itself.
    request_report: Callable[[], None] = lambda: None
    # Asked before each start. Once it is false, no message starts.
    may_start: Callable[[], bool] | None = None
    stop_signal: StopSignal | None = None
    main_thread: MainThread | None = None
    # Async code is to run on the event loop on which the worker is made.
    lends_loop: bool = False
    fires_schedules: bool = True


@dataclass(slots=True)
class Shared:
    """What all the queues of one worker have in common."""

    workload: Workload
    host: Host
    name: str
    failstop: FailStop
    activity: Activity
    make_lease: Callable[[Any], object]  # what the app holds, from a `Run`

    # Any thread reads the fields below. Each has one writer.
    stopping: bool = False  # `Engine`, once: it claims no more
    draining: bool = False  # `Engine`, once: it is stopping, and not just being replaced
    has_been_stuck: bool = False  # `Engine`, once: only a kill could end some of its code

    @property
    def log_fields(self) -> dict[str, str]:
        return {"queue": self.workload.name}

    @property
    def is_shutting_down(self) -> bool:
        """As handlers see it. A worker that is replaced for one's fault hurries no other."""
        return self.draining or (self.stopping and not self.has_been_stuck)


@dataclass(slots=True)
class WorkerContext:
    """One of the worker's queues."""

    worker: Shared
    position: int  # among the worker's queues
    consumer: Consumer
    options: QueueOptions
    address: Address
    wakeup: Wakeup  # of its dispatcher
    failures: FailureLog = field(default_factory=FailureLog)
    metrics: MetricBuffer = field(init=False)
    condition: Condition = field(init=False)
    app_calls: AppCalls = field(init=False)

    # Any thread reads the fields below. Each has one writer.
    resources: Any = None  # the lifespan's thread, before any handler runs
    variables: Variables = field(init=False)  # the same; as the lifespan has set them
    renewed_at: float = field(default_factory=monotonic)  # the heartbeat

    def __post_init__(self) -> None:
        self.metrics = MetricBuffer(self.consumer.key, self.worker.activity.note)
        self.condition = Condition(self.options, self.worker.activity.note)
        self.app_calls = AppCalls(self.failures)

    @property
    def log_fields(self) -> dict[str, str]:
        return {"queue": self.consumer.key}
