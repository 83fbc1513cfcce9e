"""Watches for app code that is slow, overdue or hung, and for deferred leases that leaked."""

import logging
import sys
import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple
from weakref import WeakKeyDictionary, WeakSet

from workers.broker.settle.requests import SettleRequest
from workers.core import settlement
from workers.core.clock import monotonic
from workers.core.units import format_duration
from workers.engine.execution.failures import charge
from workers.engine.execution.runner import Runner
from workers.engine.health.heartbeat import Heartbeat
from workers.engine.shared.app_calls import Call
from workers.engine.shared.condition import SlowRun
from workers.engine.shared.context import WorkerContext
from workers.engine.shared.run import Run
from workers.engine.source.gate import Gate
from workers.engine.source.held import HeldLeases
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
        self._reported_slow = WeakSet[Run]()
        self._held_up_at_age = WeakKeyDictionary[Run, float]()  # when that was first seen
        self._probes_have_started = False
        self._stopped = threading.Event()

    def start(self) -> None:
        self._repeat("watchdog", self._check, self._sleep_if_idle)

    def stop(self) -> None:
        self._stopped.set()

    def stuck(self) -> Stuck | None:
        """For any thread."""
        overdue = [how for run, how in self._overdue.copy().items() if run.phase == "running"]
        if overdue:
            has_neighbours = len(self._held.all) > len(overdue)
            return Stuck("timeout", list(filter(None, overdue)), has_neighbours)
        since = monotonic() - self._options.stall_timeout
        calls = self._context.app_calls.in_progress.copy()
        if not (hung := {c.log_fields.get("message_id") for c in calls if c.began_at < since}):
            return None
        # Only a message whose own probe hangs is left to be blamed as for a crash.
        runs = self._held.snapshot()
        bystanders = [
            run.settle_request(run.requested or settlement.RELEASE)
            for run in runs
            if run.is_at_work and run.id not in hung
        ]
        return Stuck("stall", bystanders, any(run.phase == "running" for run in runs))

    def _repeat(self, role: str, check: Callable[[], None], pause: Callable[[], None]) -> None:
        options = self._options
        timeout = self._context.consumer.shortest_timeout(options)
        shortest = min(options.warn_timeout, options.max_lease_age, timeout or 1, 1)

        def repeat() -> None:
            while not self._stopped.wait(max(shortest / 4, 0.01)):
                check()
                pause()

        self._context.failstop.start_thread(role, repeat)

    def _check(self) -> None:
        self._runner.check_tasks()
        if self._context.stop_signal:
            self._context.stop_signal.look_for_reaped_children()
        if self._gate:
            self._gate.give_back_overdue()
        for call in self._context.app_calls.in_progress.copy():
            self._check_call(call, monotonic() - call.began_at)
        runs = self._held.snapshot()
        for run in runs:
            if run.is_at_work and monotonic() - run.started_at > _LONG_ENOUGH_TO_FOLLOW:
                self._heartbeat.request_check_in()
            if run.phase == "running":
                self._check_running(run, monotonic() - run.started_at)
            elif run.phase == "deferred" and not self._probes_have_started:
                self._probes_have_started = True
                self._repeat("probes", self._check_deferred, self._context.activity.wait_while_idle)
        slow = (run for run in runs if run in self._reported_slow and run.phase == "running")
        condition = self._context.condition
        condition.slowest = next((SlowRun(run.id, run.started_at) for run in slow), None)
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

    def _check_running(self, run: Run, age: float) -> None:
        timeout, grace = run.options.timeout, _TIME_TO_CANCEL * self._runner.is_on_loop(run)
        if timeout and age > timeout + grace and run not in self._overdue:
            self._judge_overdue(run, timeout)
        elif timeout and age > timeout and self._runner.is_to_blame(run) is False:
            # One look proves nothing: the loop may be just about to cancel it.
            run.was_held_up = age - self._held_up_at_age.setdefault(run, age) >= _LEAST_BLOCK
        if age > self._options.warn_timeout and run not in self._reported_slow:
            self._reported_slow.add(run)
            log.warning(
                "slow handler: still running after %s", format_duration(age), extra=run.log_fields
            )

    def _judge_overdue(self, run: Run, timeout: float) -> None:
        is_to_blame = self._runner.is_to_blame(run)
        if is_to_blame is False or run.has_waited_for_room:
            self._overdue[run] = run.settle_request(run.requested or settlement.RELEASE)
            return
        error = (
            f"TimeoutError: the handler ran past its timeout of {format_duration(timeout)}\n"
            f"{stack_of(run.thread)}\n"
        )
        request = None  # if nobody can be blamed, they are sorted out as after a crash
        if is_to_blame:
            run.is_overdue = True
            how = charge(
                error,
                run.message.failures,
                run.options,
                requested=run.requested,
                is_timeout=True,
                was_lost=run.may_be_lost,
            )
            request = run.settle_request(how)
        # First, since the worker may be killed as soon as the lease is listed.
        timed_out = TimeoutError(error.removeprefix("TimeoutError: "))
        failure_log.report(timed_out, run.log_fields, run)
        self._overdue[run] = request
        log.error("%s", error, extra=run.log_fields)

    def _check_deferred(self) -> None:
        for run in self._held.snapshot():
            age = monotonic() - run.returned_at
            is_due = (
                run.phase == "deferred" and not run.requested and age >= self._options.max_lease_age
            )
            if is_due and not self._is_alive(run):
                self._give_up(run, age)

    def _is_alive(self, run: Run) -> bool:
        call, probe = Call("the liveness probe", run.log_fields), run.probe
        return probe is not None and self._context.app_calls.ask(call, probe)

    def _give_up(self, run: Run, age: float) -> None:
        error = (
            f"lease leak: deferred {format_duration(age)} ago and never settled, so it has failed. "
            "Settle it on every path, or call bind_liveness if the work is just long."
        )
        if run.request(charge(error, run.message.failures, run.options)):
            run.mark_lost()
            self._context.metrics.count(catalogue.LEAK)
            failure_log.report(RuntimeError(error), run.log_fields, run)
            log.error("%s", error, extra=run.log_fields)


def stack_of(thread: int) -> str:
    frame = sys._current_frames().get(thread)  # noqa: SLF001
    return "".join(traceback.format_stack(frame)).rstrip() if frame else ""
