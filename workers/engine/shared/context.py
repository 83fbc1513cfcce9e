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
from workers.engine.shared.app_calls import AppCalls
from workers.engine.shared.condition import Condition
from workers.engine.shared.failstop import FailStop
from workers.engine.shared.wakeup import Activity, Wakeup
from workers.redis.address import Address
from workers.telemetry.failure_log import FailureLog
from workers.telemetry.metrics import MetricBuffer


class StopSignal(Protocol):
    """A worker process's: see supervisor/ipc/stop_signal.py."""

    def look_for_reaped_children(self) -> None: ...
    def waits(self) -> Iterable[float]: ...


@dataclass(slots=True)
class WorkerContext:
    consumer: Consumer
    options: QueueOptions
    address: Address
    replica: str
    name: str
    metrics: MetricBuffer
    failstop: FailStop
    # Until when, and since when, the sidecar has renewed this worker's leases without a lapse.
    renewed_for: Callable[[], tuple[float, float]]
    activity: Activity
    # Asks for a report to the supervisor, which an idle worker seldom sends by itself.
    request_report: Callable[[], None]
    make_lease: Callable[[Any], object]  # what the app holds, from a `Run`
    stop_signal: StopSignal | None
    wakeup: Wakeup = field(default_factory=Wakeup)
    failures: FailureLog = field(default_factory=FailureLog)
    condition: Condition = field(init=False)
    app_calls: AppCalls = field(init=False)

    # Any thread reads the fields below. Each has one writer.
    resources: Any = None  # the lifespan's thread, before any handler runs
    renewed_at: float = field(default_factory=monotonic)  # the heartbeat
    stopping: bool = False  # `Engine`, once
    draining: bool = False  # `Engine`, once: it is stopping, and not just being recycled

    def __post_init__(self) -> None:
        self.condition = Condition(self.options, self.activity.note)
        self.app_calls = AppCalls(self.failures)

    @property
    def log_fields(self) -> dict[str, str]:
        return {"queue": self.consumer.key}


def new_replica_name() -> str:
    """The host's name alone is not unique: during a deploy two dynos share one."""
    host = os.environ.get("DYNO") or socket.gethostname()
    return f"{re.sub(r'[^A-Za-z0-9.-]', '-', host)[:63]}-{secrets.token_hex(3)}"


def new_worker_name(replica: str) -> str:
    return f"{WORKER_PREFIX}{replica}:{secrets.token_hex(4)}"
