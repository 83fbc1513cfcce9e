"""Watches for app code that is slow, overdue or hung, and for deferred leases that leaked."""

import logging
import sys
import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from workers.broker.settle.requests import SettleRequest
from workers.core import settlement
from workers.core.clock import monotonic
from workers.core.units import format_duration
from workers.engine.app_calls import Call
from workers.engine.condition import SlowRun
from workers.engine.context import WorkerContext
from workers.engine.delivery import Delivery
from workers.engine.gate import Gate
from workers.engine.heartbeat import Heartbeat
from workers.engine.held import HeldLeases
from workers.engine.runner import Runner
from workers.telemetry import catalogue, failure_log

log = logging.getLogger(__name__)

# How long another handler must keep the event loop past a timeout for that timeout to be excused.
_LEAST_BLOCK = 0.2
# How long a cancelled async handler has to clean up before it counts as stuck.
_TIME_TO_CANCEL = 2.0
# A shorter run ends before its progress or a cancel would matter.
_LONG_ENOUGH_TO_FOLLOW = 0.1


class Stuck(NamedTuple):
    """The worker can be freed only by killing it. `requests` are then to be settled."""

    cause: Literal["timeout", "stall"]
    requests: list[SettleRequest]
    has_neighbours: bool


@dataclass
class Watchdog:
    """Probes are the app's code, so they get a second thread, which the first watches."""

    _context: WorkerContext
    _held: HeldLeases
    _runner: Runner
    _gate: Gate | None
    _heartbeat: Heartbeat

    def __post_init__(self) -> None:
        self._options = self._context.options
        self._overdue = self._held.overdue
        self._probes_have_started = False
        self._stopped = threading.Event()

    def start(self) -> None:
        self._repeat("watchdog", self._check, self._sleep_if_idle)

    def stop(self) -> None:
        self._stopped.set()

    def stuck(self) -> Stuck | None:
        """For any thread."""
        overdue = [how for lease, how in self._overdue.copy().items() if lease.is_running]
        if overdue:
            has_neighbours = len(self._held.all) > len(overdue)
            return Stuck("timeout", list(filter(None, overdue)), has_neighbours)
        since = monotonic() - self._options.stall_timeout
        calls = self._context.app_calls.in_progress.copy()
        if not (hung := {c.log_fields.get("message_id") for c in calls if c.began_at < since}):
            return None
        # Only a message whose own probe hangs is left to be blamed as for a crash.
        leases = self._held.snapshot()
        bystanders = [
            lease.settle_request(lease.requested or settlement.RELEASE)
            for lease in leases
            if lease.is_at_work and lease.id not in hung
        ]
        return Stuck("stall", bystanders, any(lease.is_running for lease in leases))

    def _repeat(self, role: str, check: Callable[[], None], pause: Callable[[], None]) -> None:
        options = self._options
        timeout = self._context.consumer.shortest_timeout(options)
        shortest = min(options.warn_timeout, options.max_lease_age, timeout or 1, 1)

        def run() -> None:
            while not self._stopped.wait(max(shortest / 4, 0.01)):
                check()
                pause()

        self._context.failstop.start_thread(role, run)

    def _check(self) -> None:
        self._runner.check_tasks()
        if self._context.stop_signal:
            self._context.stop_signal.look_for_reaped_children()
        if self._gate:
            self._gate.give_back_overdue()
        for call in self._context.app_calls.in_progress.copy():
            self._check_call(call, monotonic() - call.began_at)
        leases = self._held.snapshot()
        for lease in leases:
            if lease.is_at_work and monotonic() - lease.started_at > _LONG_ENOUGH_TO_FOLLOW:
                self._heartbeat.request_check_in()
            if lease.is_running:
                self._check_running(lease, monotonic() - lease.started_at)
            elif lease.is_deferred and not self._probes_have_started:
                self._probes_have_started = True
                self._repeat("probes", self._check_deferred, self._context.activity.wait_while_idle)
        slow = (lease for lease in leases if lease.was_reported_slow and lease.is_running)
        condition = self._context.condition
        condition.slowest = next((SlowRun(lease.id, lease.started_at) for lease in slow), None)
        if condition.has_changed():
            self._heartbeat.tick_now()

    def _sleep_if_idle(self) -> None:
        context = self._context
        has_work = self._held.all or context.app_calls.in_progress
        if has_work or context.stopping or context.condition.may_change:
            context.activity.note()
        if context.activity.sleep_unless_noted():
            context.request_report()

    def _check_call(self, call: Call, age: float) -> None:
        if age > self._options.warn_timeout and not call.was_reported_slow:
            call.was_reported_slow = True
            text = f"{call.what} has not answered after {format_duration(age)}"
            log.warning("%s:\n%s", text, stack_of(call.thread), extra=call.log_fields)

    def _check_running(self, lease: Delivery, age: float) -> None:
        timeout, grace = lease.options.timeout, _TIME_TO_CANCEL * self._runner.is_on_loop(lease)
        if timeout and age > timeout + grace and lease not in self._overdue:
            self._judge_overdue(lease, timeout)
        elif timeout and age > timeout and self._runner.is_to_blame(lease) is False:
            # One look proves nothing: the loop may be just about to cancel it.
            lease.held_up_at_age = lease.held_up_at_age or age
            lease.was_held_up = age - lease.held_up_at_age >= _LEAST_BLOCK
        if age > self._options.warn_timeout and not lease.was_reported_slow:
            lease.was_reported_slow = True
            log.warning(
                "slow handler: still running after %s", format_duration(age), extra=lease.log_fields
            )

    def _judge_overdue(self, lease: Delivery, timeout: float) -> None:
        is_to_blame = self._runner.is_to_blame(lease)
        if is_to_blame is False or lease.has_waited_for_room:
            self._overdue[lease] = lease.settle_request(lease.requested or settlement.RELEASE)
            return
        error = (
            f"TimeoutError: the handler ran past its timeout of {format_duration(timeout)}\n"
            f"{stack_of(lease.thread)}\n"
        )
        request = None  # if nobody can be blamed, they are sorted out as after a crash
        if is_to_blame:
            lease.is_overdue = True
            how = settlement.timeout(
                error, lease.failures + 1, lease.options, lease.requested, was_lost=lease.lost
            )
            request = lease.settle_request(how)
        # First, since the worker may be killed as soon as the lease is listed.
        timed_out = TimeoutError(error.removeprefix("TimeoutError: "))
        failure_log.report(timed_out, lease.log_fields, lease)
        self._overdue[lease] = request
        log.error("%s", error, extra=lease.log_fields)

    def _check_deferred(self) -> None:
        for lease in self._held.snapshot():
            age = monotonic() - lease.returned_at
            is_due = (
                lease.is_deferred and not lease.requested and age >= self._options.max_lease_age
            )
            if is_due and not self._is_alive(lease):
                self._give_up(lease, age)

    def _is_alive(self, lease: Delivery) -> bool:
        call, probe = Call("the liveness probe", lease.log_fields), lease.probe
        return probe is not None and self._context.app_calls.ask(call, probe)

    def _give_up(self, lease: Delivery, age: float) -> None:
        error = (
            f"lease leak: deferred {format_duration(age)} ago and never settled, so it has failed. "
            "Settle it on every path, or call bind_liveness if the work is just long."
        )
        if lease.request(settlement.failure(error, lease.failures + 1, lease.options)):
            lease.is_lost = True
            self._context.metrics.count(catalogue.LEAK)
            failure_log.report(RuntimeError(error), lease.log_fields, lease)
            log.error("%s", error, extra=lease.log_fields)


def stack_of(thread: int) -> str:
    frame = sys._current_frames().get(thread)  # noqa: SLF001
    return "".join(traceback.format_stack(frame)).rstrip() if frame else ""
