"""The supervisor's view of one worker process, and of the slot that it fills."""

import logging
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import IntEnum, auto
from typing import NamedTuple

import psutil

from supervisor.ipc import messages
from supervisor.ipc.children import Child
from supervisor.ipc.messages import Cause
from supervisor.ipc.signals import DUMP_STACKS
from supervisor.ipc.start_methods import shared_memory
from supervisor.parent.awake import awake
from supervisor.parent.restarts import RestartPolicy
from supervisor.plan import Plan
from supervisor.worker import process
from workers.broker.settle.requests import SettleRequest
from workers.core.clock import monotonic
from workers.core.units import format_duration
from workers.declarations.pools import Workload
from workers.engine.health.gauges import WorkerStats
from workers.engine.shared.context import new_worker_name
from workers.engine.source.seat import Seat

log = logging.getLogger(__name__)


class State(IntEnum):
    """A worker passes through these in order, and may exit from any."""

    BOOTING = auto()
    READY = auto()  # it waits for the order to begin
    SERVING = auto()
    WITHDRAWN = auto()  # it claims no more, and finishes its work in hand
    QUIESCENT = auto()


class Kill(NamedTuple):
    """Why the supervisor killed a worker, and what to settle once it is gone."""

    cause: Cause
    requests: Mapping[str, Sequence[SettleRequest]] = {}  # by queue
    was_frozen: bool = False  # it had been stopped from outside
    sole_run: tuple[str, bytes, int] | None = None  # its only run's queue, entry and count
    is_forced: bool = False  # for a cancel, and so through no message's fault


@dataclass(eq=False)
class WorkerSlot:
    """One of a queue's or a pool's `processes`. It outlasts the workers that fill it."""

    workload: Workload
    number: int
    report_interval: float
    idle_report_interval: float
    has_booted: bool = False
    fill_at: float = 0
    restarts: RestartPolicy = field(default_factory=RestartPolicy)


class WorkerHandle:
    def __init__(self, plan: Plan, method: str, slot: WorkerSlot) -> None:
        self.slot = slot
        self.name = new_worker_name(plan.replica)
        self.shared = shared_memory(method, messages.SharedWithWorker)
        self.seat: Seat = self.shared.seat
        self.queues = slot.workload.keys
        arguments = plan, self.queues[0], slot.number, self.name, self.shared
        self.child = Child(method, f"worker: {slot.workload.name}", process.main, *arguments)

        self.state = State.BOOTING
        self.started_at = self.heard_at = self.ready_at = monotonic()
        self.stats: Mapping[str, WorkerStats] = {}
        # Why it is going, by its own word and by ours.
        self.retiring: Cause | None = None
        self.outcome: messages.BootFailed | messages.Closed | None = None
        self.killed: Kill | None = None
        self.closing_since: float | None = None
        self.kill_at = math.inf
        self.lost_company_at = -math.inf  # when another last died while both were at work
        self.forced_at = math.inf  # when, while it was silent, one of its runs was found forced
        self._renewed_at = dict.fromkeys(self.queues, -math.inf)

    @property
    def outage(self) -> str | None:
        return next(filter(None, (each.outage for each in self.stats.values())), None)

    @property
    def silent_for(self) -> float:
        """Silence does not count while the worker is idle and no report is due."""
        excused_until = min(self.shared.idle_until, self.heard_at + self.slot.idle_report_interval)
        return awake.since(max(self.heard_at, excused_until))

    @property
    def is_idle(self) -> bool:
        return bool(self.shared.idle_until == math.inf)

    @property
    def is_silent(self) -> bool:
        """Alive but not heard from, as when a handler holds the GIL."""
        return self.silent_for > 2 * self.slot.report_interval

    @property
    def is_steady(self) -> bool:
        """It serves and reports, and no deadline is near."""
        is_leaving = self.retiring or self.killed or self.closing_since is not None
        is_serving = self.state is State.SERVING and self.child.channel.is_open
        return is_serving and not (is_leaving or self.is_silent)

    @property
    def is_frozen(self) -> bool:
        with suppress(psutil.Error):
            status = psutil.Process(self.child.pid).status()
            return status in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
        return False

    def is_silent_past_a_timeout(self, by: float) -> bool:
        """Both its silence and one of its runs have outlasted that run's timeout `by` so much."""
        timeout, due_at = self.shared.runs.timeout, self.shared.runs.due_at
        return bool(timeout) and min(self.silent_for - timeout, monotonic() - due_at) > by

    def begin(self) -> None:
        self.state = State.SERVING
        self.child.channel.send(messages.Begin())

    def note_renewal(self, renewed: messages.Renewed) -> None:
        """The sidecar has renewed one queue's leases, at some time between then and now."""
        if renewed.is_forced and self.is_silent:
            self.forced_at = min(self.forced_at, monotonic())
        self._renewed_at[renewed.queue] = renewed.at
        visibility = self.slot.workload.least("visibility_timeout") or 0
        if monotonic() - self.shared.renewed_for_at >= visibility:
            self.shared.renewed_for_since = monotonic()
        self.shared.renewed_for_at = max(0, min(self._renewed_at.values()))

    def close(self, deadline: float) -> None:
        if self.closing_since is None:
            self.closing_since = monotonic()
            self.child.channel.send(messages.Close(deadline))
        self.kill_at = min(self.kill_at, deadline)

    def kill(self, why: Kill, *, after_stacks: bool = False) -> None:
        runs = self.shared.runs  # read now, since another may begin before it dies
        sole_run = None
        if runs.timeout and runs.entry:
            sole_run = self.queues[runs.position], runs.entry, runs.count
        self.killed = self.killed or why._replace(sole_run=sole_run)
        if after_stacks:
            self.child.signal(DUMP_STACKS)
            self.kill_at = monotonic() + 0.1
        else:
            self.kill_at = math.inf
            self.child.kill()

    def log(self, level: int, text: str) -> None:
        log.log(
            level, "worker %d %s", self.child.pid, text, extra={"queue": self.slot.workload.name}
        )

    def log_unfinished(self) -> None:
        leased = sum(each.leased for each in self.stats.values())
        self.log(logging.WARNING, f"is killed at the drain deadline, holding {leased} lease(s)")
        for queue, stats in self.stats.items():
            for message_id, subject, since, has_ended in stats.oldest:
                state = (
                    "not running, but still unsettled in Redis" if has_ended else "still running"
                )
                text = f"{subject} is {state}" if subject else state
                age = format_duration(monotonic() - since)
                log.warning(
                    "%s after %s", text, age, extra={"queue": queue, "message_id": message_id}
                )
