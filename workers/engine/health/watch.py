"""Watches one queue for app code that is slow, overdue or hung, and for leases that leaked."""

import logging
import math
import sys
import traceback
from dataclasses import dataclass
from itertools import takewhile
from weakref import WeakKeyDictionary, WeakSet

from workers.core import settlement
from workers.core.clock import monotonic
from workers.core.interrupts import ForcedStop, SoftTimeoutError, call_app
from workers.core.units import format_duration
from workers.engine.execution.failures import charge
from workers.engine.execution.runner import Runner
from workers.engine.health.interrupter import Interrupter
from workers.engine.health.quiet_runs import QuietRuns
from workers.engine.health.renewals import Renewals
from workers.engine.shared.app_calls import Call
from workers.engine.shared.context import WorkerContext
from workers.engine.shared.requests import settle_request
from workers.engine.shared.run import Run
from workers.engine.source.gate import Gate
from workers.engine.source.held import HeldLeases
from workers.telemetry import catalogue, failure_log

log = logging.getLogger(__name__)

# How long a handler has to clean up, once it is cancelled or forced, before it counts as stuck.
TIME_TO_STOP = 2.0
# How long another handler must keep the event loop past a timeout for that timeout to be excused.
_LEAST_BLOCK = 0.2
# A shorter run ends before its progress or a cancel would matter.
_LONG_ENOUGH_TO_FOLLOW = 0.1


@dataclass
class Watch:
    context: WorkerContext
    held: HeldLeases
    _runner: Runner
    _gate: Gate | None
    _renewals: Renewals
    _interrupter: Interrupter

    def __post_init__(self) -> None:
        self._options = options = self.context.options
        self._overdue = self.held.overdue
        self._reported_slow = WeakSet[Run]()
        self._quiet_runs = QuietRuns(options.warn_timeout)
        self._held_up_at_age = WeakKeyDictionary[Run, float]()  # when that was first seen
        self._forced_at_age = WeakKeyDictionary[Run, float]()
        hard = self.context.consumer.shortest_timeout(options) or 1
        soft = self.context.consumer.shortest_timeout(options, "soft_timeout") or 1
        usual = max(min(options.warn_timeout, options.max_lease_age, hard, 1) / 4, 0.01)
        self.period = min(usual, max(soft / 2, 0.001))

    @property
    def has_work(self) -> bool:
        context = self.context
        return bool(self.held.all or context.app_calls.in_progress or context.condition.may_change)

    @property
    def has_deferred(self) -> bool:
        return any(run.phase == "deferred" for run in self.held.snapshot())

    def check(self) -> float:
        """Returns when the next soft timeout is due."""
        if self._gate:
            self._gate.give_back_overdue()
        for call in self.context.app_calls.in_progress.copy():
            self._check_call(call, monotonic() - call.began_at)
        runs, next_due = self.held.snapshot(), math.inf
        for run in runs:
            if run.is_at_work and monotonic() - run.started_at > _LONG_ENOUGH_TO_FOLLOW:
                self._renewals.request_check_in()
            if run.phase == "running":
                next_due = min(next_due, self._interrupt_if_due(run))
                self._check_running(run, monotonic() - run.started_at)
        condition = self.context.condition
        condition.stuck = self._quiet_runs.find_stuck(runs)
        if condition.has_changed():
            self._renewals.request_renewal()
        return next_due

    def check_deferred(self) -> None:
        """Probes are the app's code, so this is for a thread of its own."""
        for run in self.held.snapshot():
            age = monotonic() - run.returned_at
            is_due = (
                run.phase == "deferred" and not run.requested and age >= self._options.max_lease_age
            )
            if is_due and not self._is_alive(run):
                self._give_up(run, age)

    def _interrupt_if_due(self, run: Run) -> float:
        soft = run.options.soft_timeout
        if not (soft or run.is_forced) or self._runner.is_on_loop(run):
            return math.inf
        if run.is_forced:
            self._interrupter.aim(run, ForcedStop)
        elif soft and monotonic() < run.started_at + soft:
            return run.started_at + soft
        else:
            guest = self.context.consumer.guest
            self._interrupter.aim(run, guest.soft_timeout_error if guest else SoftTimeoutError)
        return math.inf

    def _check_call(self, call: Call, age: float) -> None:
        if age > self._options.warn_timeout and not call.was_reported_slow:
            call.was_reported_slow = True
            text = f"{call.what} has not answered after {format_duration(age)}"
            log.warning("%s:\n%s", text, stack_of(call.thread), extra=call.log_fields)

    def _check_running(self, run: Run, age: float) -> None:
        timeout, grace = run.options.timeout, TIME_TO_STOP * self._runner.is_on_loop(run)
        earliest = run.options.soft_timeout or timeout
        if run.is_forced and age > self._forced_at_age.setdefault(run, age) + TIME_TO_STOP:
            self._judge_unstoppable(run)
        elif timeout and age > timeout + grace and run not in self._overdue:
            self._judge_overdue(run, timeout)
        elif earliest and age > earliest and self._runner.is_to_blame(run) is False:
            # One look proves nothing: the loop may be just about to cancel it.
            run.was_held_up = age - self._held_up_at_age.setdefault(run, age) >= _LEAST_BLOCK
        if age > self._options.warn_timeout and run not in self._reported_slow:
            self._reported_slow.add(run)
            log.warning(
                "slow handler: still running after %s", format_duration(age), extra=run.log_fields
            )

    def _judge_unstoppable(self, run: Run) -> None:
        if run not in self._overdue:
            self._overdue[run] = settle_request(run, settlement.RELEASE)  # which ends as cancelled
            text = "the handler has ignored a forced cancel, so its worker is replaced"
            log.warning("%s:\n%s", text, stack_of(run.thread), extra=run.log_fields)

    def _judge_overdue(self, run: Run, timeout: float) -> None:
        is_to_blame = self._runner.is_to_blame(run)
        if is_to_blame is False or run.has_waited_for_room:
            self._overdue[run] = settle_request(run, run.requested or settlement.RELEASE)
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
            request = settle_request(run, how)
        # First, since the worker may be killed as soon as the lease is listed.
        timed_out = TimeoutError(error.removeprefix("TimeoutError: "))
        failure_log.report(timed_out, run.log_fields, run)
        self._overdue[run] = request
        log.error("%s", error, extra=run.log_fields)

    def _is_alive(self, run: Run) -> bool:
        call, probe = Call("the liveness probe", run.log_fields), run.probe
        return probe is not None and self.context.app_calls.ask(call, probe)

    def _give_up(self, run: Run, age: float) -> None:
        error = (
            f"lease leak: deferred {format_duration(age)} ago and never settled, so it has failed. "
            "Settle it on every path, or call bind_liveness if the work is just long."
        )
        if run.request(charge(error, run.message.failures, run.options)):
            run.mark_lost()
            self.context.metrics.count(catalogue.LEAK)
            failure_log.report(RuntimeError(error), run.log_fields, run)
            log.error("%s", error, extra=run.log_fields)


def stack_of(thread: int) -> str:
    """From where we called the app, since the frames that lead there are always the same."""
    top = sys._current_frames().get(thread)  # noqa: SLF001
    if not top:
        return ""
    frames = takewhile(lambda at: at[0].f_code is not call_app.__code__, traceback.walk_stack(top))
    return "".join(traceback.format_stack(top, limit=len(list(frames)) or None)).rstrip()
