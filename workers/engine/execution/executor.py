"""Takes one message through its stages: start, decode, call, end, and settle."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from time import sleep
from types import CoroutineType
from typing import Any

from workers.core import settlement, tracebacks
from workers.core.clock import monotonic
from workers.core.codec import UnreadableError, causes_of, check_size
from workers.core.current import running_lease
from workers.core.envelope import EXPIRES_FIELD
from workers.core.settlement import ACK, Decision, Settlement
from workers.engine.execution.failures import after_failure, is_our_own_doing, waits_before_failure
from workers.engine.execution.hooks import Hooks, acall_within, call_within
from workers.engine.execution.routes import Route, within_timeout
from workers.engine.execution.slots import Slots
from workers.engine.execution.timed_runs import TimedRuns
from workers.engine.shared.context import WorkerContext
from workers.engine.shared.failstop import Forks, exit_forked_child
from workers.engine.shared.run import Run
from workers.engine.source.held import HeldLeases
from workers.engine.source.reporting import EXPIRED
from workers.telemetry import catalogue

log = logging.getLogger(__name__)

_UNDECODED = object()
# Hooks are shown the handler's timeout, and have this long to deal with it.
_HOOK_GRACE = 0.5


@dataclass
class Executor:
    """When `execute` or `aexecute` returns, the run is finished or deferred."""

    _context: WorkerContext
    _held: HeldLeases
    _slots: Slots
    _hooks: Hooks
    _timed_runs: TimedRuns | None
    _on_failure: Callable[[Run, BaseException], None] | None

    def __post_init__(self) -> None:
        self._options = self._context.options
        self._largest = self._options.max_payload_size
        self._fork_depth = Forks.depth
        self._worker = self._context.worker
        self._may_start = self._worker.host.may_start
        self._main_thread = self._worker.host.main_thread

    def execute(self, run: Run, route: Route) -> None:
        if not self._start(run) or (value := self._decode(run, route)) is _UNDECODED:
            return
        call, hooks = route.call, self._hooks.around(run)
        try:
            try:
                answer = call_within(hooks, call, value, run) if hooks else call(value, run)
            finally:
                if self._main_thread:
                    self._main_thread.take_back_signals()
        except BaseException as error:
            text = self._end(run, error)
            for seconds in waits_before_failure(run, error):
                sleep(seconds)
            self._settle_raise(run, error, text)
        else:
            self._end(run)
            self._settle_answer(run, answer)

    async def aexecute(self, run: Run, route: Route) -> None:
        if not self._start(run) or (value := self._decode(run, route)) is _UNDECODED:
            return
        call, hooks = route.call, self._hooks.around(run)
        try:
            running = acall_within(hooks, call, value, run) if hooks else call(value, run)
            if hooks and (run.options.soft_timeout or run.options.timeout):
                running = within_timeout(running, run, _HOOK_GRACE)
            answer = await running
        except BaseException as error:
            text = self._end(run, error)
            with suppress(asyncio.CancelledError):  # one that was meant for the handler
                for seconds in waits_before_failure(run, error):
                    await asyncio.sleep(seconds)
            self._settle_raise(run, error, text)
        else:
            self._end(run)
            self._settle_answer(run, answer)

    def _start(self, run: Run) -> bool:
        """False if the run is finished instead: given back, or dropped as expired."""
        held, message, now = self._held, run.message, monotonic()
        if (
            self._worker.stopping
            or message.claim.refusals != held.refusals
            or now > message.claim.start_by
            or now > run.start_by
            or (self._may_start and not self._may_start())
        ):
            held.refuse(run)
            return False
        if EXPIRES_FIELD in message.own and now > message.expires_at and not message.resumes:
            held.finish(run, settlement.EXPIRE, now)
            log.warning(EXPIRED, extra=run.log_fields)
            return False
        run.started_at, run.phase = now, "running"
        running_lease.set(run)
        if self._timed_runs:
            self._timed_runs.begin(run)
        return True

    def _decode(self, run: Run, route: Route) -> Any:
        """The value for the handler, or _UNDECODED if the run is finished instead."""
        payload, hints = run.message.payload, run.message.hints
        try:
            if payload is None:
                raise UnreadableError("the entry has no data field")
            if len(payload) > self._largest or len(hints) > self._largest:
                check_size(payload, self._largest)
                check_size(hints, self._largest, "field of hints")
            value = route.decode(payload, hints)
        except UnreadableError as error:
            how = settlement.park(str(error))
        except BaseException as error:  # a validator may raise anything
            cause, for_log = causes_of(error)
            # A newer release may understand it, so it is parked only after `invalid_timeout`.
            delay = min(self._options.visibility_timeout, self._options.invalid_timeout)
            how = settlement.invalid(f"the payload fails validation: {cause}", delay)
            log.warning("the payload fails validation: %s", for_log, extra=run.log_fields)
        else:
            if self._held.pacer:
                self._held.pacer.note_call()
            return value
        run.phase = "ended"
        if self._timed_runs:
            self._timed_runs.end(run)
        self._held.finish(run, how, run.started_at)
        return _UNDECODED

    def _end(self, run: Run, error: BaseException | None = None) -> str:
        """The handler has returned, or raised this error, whose text is returned."""
        if Forks.depth != self._fork_depth:
            exit_forked_child(error)
        # Describing the error runs the app's code, so the run's time limits still apply.
        now, text = monotonic(), "" if error is None else tracebacks.describe(error)
        run.returned_at, run.phase = now, "ended"
        if self._timed_runs:
            self._timed_runs.end(run)
        return text

    def _settle_answer(self, run: Run, answer: object) -> None:
        if run.requested:
            how = self._as_requested(run)
        elif answer is None or answer is True or answer is Decision.ACK:
            how = ACK
        elif answer is False or answer is Decision.RETRY:
            how = settlement.retry(self._options.visibility_timeout)
        elif answer is not Decision.DEFERRED:
            error = _not_a_decision(answer)
            return self._settle_raise(run, error, tracebacks.describe(error))
        elif run.defer(self._finish_deferred):
            if self._timed_runs:
                self._timed_runs.count_deferred(+1)
            return self._context.metrics.count(catalogue.DEFERRED)
        else:  # another thread has just settled it
            how = self._as_requested(run)
        return self._held.finish(run, how, run.returned_at)

    def _settle_raise(self, run: Run, error: BaseException, text: str) -> None:
        if is_our_own_doing(run, error):
            self._held.finish(run, self._as_requested(run), run.returned_at)
            return
        how = after_failure(run, error, text)
        if self._on_failure:
            self._on_failure(run, error)
        self._held.finish(run, how, run.returned_at)
        self._context.failures.add("the handler failed", error, run.log_fields, text)

    def _as_requested(self, run: Run) -> Settlement:
        """A run that is past its timeout has failed, even if it then gave its message back."""
        how = run.requested or settlement.RELEASE
        overdue = self._held.overdue.get(run)
        return overdue.settlement if overdue and how is settlement.RELEASE else how

    def _finish_deferred(self, run: Run, how: Settlement) -> None:
        self._slots.free()
        if self._timed_runs:
            self._timed_runs.count_deferred(-1)
        self._held.finish(run, how, monotonic())
        if self._held.prefetched:
            self._context.wakeup.wake()  # for the dispatcher to fill the slot


def _not_a_decision(answer: object) -> TypeError:
    if type(answer) is CoroutineType:
        answer.close()
    return TypeError(
        f"the handler returned a {type(answer).__name__}: return a Decision, True, False or None"
    )
