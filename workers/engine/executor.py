"""Runs one message: decodes it, calls the handler within its hooks, and decides how to settle."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from time import sleep
from types import CoroutineType
from typing import Any

from workers import integrations
from workers.api.lease import Decision
from workers.broker.leases import count_in
from workers.core import settlement, tracebacks
from workers.core.clock import monotonic
from workers.core.codec import UnreadableError, causes_of, check_size
from workers.core.current import running_lease
from workers.core.settlement import ACK, Settlement
from workers.engine.context import WorkerContext
from workers.engine.delivery import Delivery
from workers.engine.failstop import Forks, exit_forked_child
from workers.engine.held import HeldLeases
from workers.engine.hooks import Hook, acall_within, call_within
from workers.engine.routes import Route, within_timeout
from workers.engine.stats import EXPIRED
from workers.features.steps.run import Draining, LeaseLostError
from workers.telemetry import catalogue, tracing

log = logging.getLogger(__name__)

_NOT_STARTED = object()
_ACK, _DEFERRED = Decision.ACK, Decision.DEFERRED
# Hooks are shown the handler's timeout, and have this long to deal with it.
_HOOK_GRACE = 0.5


@dataclass
class Executor:
    """`run` and `arun` are the hot path. When they return, the lease is finished or deferred."""

    _context: WorkerContext
    _held: HeldLeases
    _on_failure: Callable[[Delivery, BaseException], None] | None
    _may_start: Callable[[], bool] | None

    def __post_init__(self) -> None:
        self._options = self._context.options
        self._timed_runs = self._held.timed_runs
        self._fork_depth = Forks.depth
        self._hooks: list[Hook] = [*self._context.consumer.around]
        self._hooks_if_traced: list[Hook] = []
        self._receiver: tracing.Receiver | None = None

    def find_hooks(self) -> None:
        """Only within the lifespan, since an app may set its tracer provider there."""
        self._hooks[:0] = integrations.install()
        if receiver := tracing.receiver(self._context.consumer.key, self._options.consumer_group):

            def span(message: object, lease: Any) -> object:
                return receiver.span(lease.fields, lease.id, lease.delivery, lease.task)

            self._receiver, self._hooks_if_traced = receiver, [span, *self._hooks]
            if receiver.traces_all:
                self._hooks = self._hooks_if_traced

    def run(self, lease: Delivery, route: Route) -> None:
        if (message := self._begin(lease, route)) is _NOT_STARTED:
            return
        hooks = self._hooks_for(lease) if lease.may_be_traced else self._hooks
        try:
            call = route.call
            answer = call_within(hooks, call, message, lease) if hooks else call(message, lease)
        except BaseException as error:
            text = self._end_by_raising(lease, error)
            for seconds in waits_before_failure(lease, error):
                sleep(seconds)
            self._raised(lease, error, text)
        else:
            self._returned(lease, answer)

    async def arun(self, lease: Delivery, route: Route) -> None:
        if (message := self._begin(lease, route)) is _NOT_STARTED:
            return
        hooks = self._hooks_for(lease) if lease.may_be_traced else self._hooks
        try:
            call = route.call
            running = acall_within(hooks, call, message, lease) if hooks else call(message, lease)
            if hooks and (limit := route.options.timeout):
                running = within_timeout(limit, running, lease, _HOOK_GRACE)
            answer = await running
        except BaseException as error:
            text = self._end_by_raising(lease, error)
            with suppress(asyncio.CancelledError):  # one that was meant for the handler
                for seconds in waits_before_failure(lease, error):
                    await asyncio.sleep(seconds)
            self._raised(lease, error, text)
        else:
            self._returned(lease, answer)

    def _begin(self, lease: Delivery, route: Route) -> Any:
        """The message for the handler, or _NOT_STARTED if the lease has been dealt with."""
        held, claim, now = self._held, lease.claim, monotonic()
        if (
            self._context.stopping
            or claim.refusals != held.refusals
            or now > claim.start_by
            or now > lease.start_by
            or (self._may_start and not self._may_start())
        ):
            held.refuse(lease)
            return _NOT_STARTED
        if now > lease.expires_at and not lease.resumes:
            held.finish(lease, settlement.EXPIRE, now)
            log.warning(EXPIRED, extra=lease.log_fields)
            return _NOT_STARTED
        lease.started_at = now
        running_lease.set(lease)
        if self._timed_runs:
            self._timed_runs.begin(lease)
        try:
            payload = lease.payload
            if payload is None:
                raise UnreadableError("the entry has no data field")
            if len(payload) > self._options.max_payload_size:
                check_size(payload, self._options.max_payload_size)
            if len(lease.hints) > self._options.max_payload_size:
                check_size(lease.hints, self._options.max_payload_size, "field of hints")
            message = route.decode(payload, lease.hints)
            if held.pacer:
                held.pacer.note_call()
            return message
        except UnreadableError as error:
            held.finish(lease, settlement.park(str(error)), now)
        except BaseException as error:  # a validator may raise anything
            cause, for_log = causes_of(error)
            reason = f"the payload fails validation: {cause}"
            held.finish(lease, settlement.invalid(reason, self._options), now)
            log.warning("the payload fails validation: %s", for_log, extra=lease.log_fields)
        if self._timed_runs:
            self._timed_runs.end(lease)
        return _NOT_STARTED

    def _hooks_for(self, lease: Delivery) -> list[Hook]:
        is_traced = self._receiver and self._receiver.has_context(lease.fields)
        return self._hooks_if_traced if is_traced else self._hooks

    def _returned(self, lease: Delivery, answer: object) -> None:
        if Forks.depth != self._fork_depth:
            exit_forked_child(None)
        if answer is None or answer is _ACK or answer is True or lease.requested:
            how = ACK
        elif answer is Decision.RETRY or answer is False:
            how = settlement.retry(self._options.visibility_timeout)
        elif answer is not _DEFERRED:
            error = _not_a_decision(answer)
            return self._raised(lease, error, self._end_by_raising(lease, error))
        now = lease.returned_at = monotonic()
        if self._timed_runs:
            self._timed_runs.end(lease)
        if answer is _DEFERRED and self._defer(lease):
            return self._context.metrics.count(catalogue.DEFERRED)
        return self._held.finish(lease, self._as_requested(lease) if lease.requested else how, now)

    def _defer(self, lease: Delivery) -> bool:
        if (is_deferred := lease.defer()) and self._timed_runs:
            self._timed_runs.count_deferred(+1)
        return is_deferred

    def _end_by_raising(self, lease: Delivery, error: BaseException) -> str:
        """Returns the error's text."""
        if Forks.depth != self._fork_depth:
            exit_forked_child(error)
        # Describing the error runs the app's code, so the run's time limits still apply.
        now, text = monotonic(), tracebacks.describe(error)
        lease.returned_at = now
        if self._timed_runs:
            self._timed_runs.end(lease)
        return text

    def _raised(self, lease: Delivery, error: BaseException, text: str) -> None:
        if _is_our_own_doing(lease, error):
            self._held.finish(lease, self._as_requested(lease), lease.returned_at)
            return
        how = after_failure(lease, error, text)
        if self._on_failure:
            self._on_failure(lease, error)
        self._held.finish(lease, how, lease.returned_at)
        self._context.failures.add("the handler failed", error, lease.log_fields, text)

    def _as_requested(self, lease: Delivery) -> Settlement:
        """A run that is past its timeout has failed, even if a step then gave its message back."""
        how = lease.requested or settlement.RELEASE
        overdue = self._held.overdue.get(lease)
        return overdue.settlement if overdue and how is settlement.RELEASE else how


def waits_before_failure(lease: Delivery, error: BaseException) -> Iterable[float]:
    """The pauses to make before `after_failure`, in which the worker may be told to stop."""
    stop_signal, requested = lease.claim.context.stop_signal, lease.requested
    is_decided = requested and requested.action in ("ack", "park")
    is_too_slow = lease.has_timed_out or lease.is_overdue
    if not stop_signal or is_decided or is_too_slow or _is_our_own_doing(lease, error):
        return ()
    return stop_signal.waits()


def after_failure(lease: Delivery, error: BaseException, text: str) -> Settlement:
    """How a lease is settled once its handler has raised."""
    requested, options = lease.requested, lease.options
    is_rejected = requested and requested.action == "park"
    is_excused = count_in(lease.note, "interruptions") < settlement.MOST_INTERRUPTIONS
    is_too_slow = lease.has_timed_out or lease.is_overdue
    if is_too_slow and lease.has_waited_for_room:
        return requested or settlement.RELEASE
    is_interrupted = lease.was_held_up if is_too_slow else lease.stopping
    if is_interrupted and is_excused and not is_rejected:
        return requested or settlement.INTERRUPT
    failures, cause = lease.failures + 1, tracebacks.cause_of(error)
    if is_too_slow:
        return settlement.timeout(text, failures, options, requested, cause, was_lost=lease.lost)
    if not (requested or settlement.is_retried(error, options)):
        requested = settlement.park("it raised an exception that is not among its retry_on")
    return settlement.failure(text, failures, options, requested, cause)


def _is_our_own_doing(lease: Delivery, error: BaseException) -> bool:
    """Whether a cancel or a step ended the run, which is then no failure of the handler's."""
    if isinstance(error, BaseExceptionGroup):
        return all(_is_our_own_doing(lease, each) for each in error.exceptions)
    if type(error) is asyncio.CancelledError:
        return lease.cancelled
    return type(error) in (Draining, LeaseLostError) and lease.requested is settlement.RELEASE


def _not_a_decision(answer: object) -> TypeError:
    if type(answer) is CoroutineType:
        answer.close()
    return TypeError(
        f"the handler returned a {type(answer).__name__}: return a Decision, True, False or None"
    )
