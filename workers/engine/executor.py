"""Runs one message: decodes it, calls the handler within its hooks, and decides how to settle."""

import asyncio
import inspect
import logging
from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic
from types import CoroutineType
from typing import Any

from workers.core import settlement, tracebacks
from workers.core.callables import is_async, with_optional_second
from workers.core.codec import UnreadableError, check_size
from workers.core.current import running_lease
from workers.core.errors import InvalidMessageError
from workers.core.settlement import ACK
from workers.core.units import format_duration
from workers.engine.context import WorkerContext
from workers.engine.delivery import Delivery
from workers.engine.failstop import Forks, exit_forked_child
from workers.engine.held import HeldLeases
from workers.engine.hooks import Hook, acall_within, call_within
from workers.engine.loop import EventLoop
from workers.lease import Decision
from workers.telemetry import catalogue, tracing

log = logging.getLogger(__name__)

_NOT_STARTED = object()
_ACK = Decision.ACK


@dataclass
class Executor:
    """`run` and `arun` are the hot path. When they return, the lease is finished or deferred."""

    _context: WorkerContext
    _held: HeldLeases
    _loop: EventLoop
    _on_failure: Callable[[Delivery, BaseException], None] | None
    _may_start: Callable[[], bool] | None

    def __post_init__(self) -> None:
        self._options = self._context.options
        self._decode = self._context.consumer.queue.codec.decode
        self._fork_depth = Forks.depth
        self._hooks: list[Hook] = []
        self._hooks_if_traced: list[Hook] = []
        handler, limit = self._context.consumer.handler, self._options.timeout
        self._call = call = with_optional_second(handler)
        if is_async(handler) and limit:
            self._call = lambda message, lease: _within(limit, call(message, lease))
        elif not is_async(handler) and is_async(inspect.unwrap(handler)):
            # A sync decorator may run the coroutine itself, or hand it on to us.
            self._call = lambda message, lease: self._loop.wait_for(call(message, lease))

    def find_hooks(self) -> None:
        """Only within the lifespan, since an app may set its tracer provider there."""
        if receiver := tracing.receiver(self._context.consumer.key, self._options.consumer_group):

            def span(message: object, lease: Any) -> object:
                return receiver.span(lease.fields, lease.id, lease.delivery)

            self._hooks_if_traced = [span, *self._hooks]
            if receiver.traces_all:
                self._hooks = self._hooks_if_traced

    def run(self, lease: Delivery) -> None:
        if (message := self._begin(lease)) is _NOT_STARTED:
            return
        hooks = self._hooks if len(lease.fields) == 2 else self._hooks_for(lease)
        try:
            call = self._call
            answer = call_within(hooks, call, message, lease) if hooks else call(message, lease)
        except BaseException as error:
            self._raised(lease, error)
        else:
            self._returned(lease, answer)

    async def arun(self, lease: Delivery) -> None:
        if (message := self._begin(lease)) is _NOT_STARTED:
            return
        hooks = self._hooks if len(lease.fields) == 2 else self._hooks_for(lease)
        try:
            call = self._call
            answer = await (
                acall_within(hooks, call, message, lease) if hooks else call(message, lease)
            )
        except BaseException as error:
            self._raised(lease, error)
        else:
            self._returned(lease, answer)

    def _begin(self, lease: Delivery) -> Any:
        """The message for the handler, or _NOT_STARTED if the lease has been dealt with."""
        held, claim, now = self._held, lease.claim, monotonic()
        if (
            self._context.stopping
            or claim.refusals != held.refusals
            or now > claim.start_by
            or (self._may_start and not self._may_start())
        ):
            held.refuse(lease)
            return _NOT_STARTED
        lease.started_at = now
        running_lease.set(lease)
        try:
            payload = lease.payload
            if payload is None:
                raise UnreadableError("the entry has no data field")
            if len(payload) > self._options.max_payload_size:
                check_size(payload, self._options.max_payload_size)
            return self._decode(payload)
        except UnreadableError as error:
            held.finish(lease, settlement.park(str(error)), now)
        except BaseException as error:  # a validator may raise anything
            is_ours = type(error) is InvalidMessageError
            cause = str(error) if is_ours else tracebacks.summary(tracebacks.describe(error))
            reason = f"the payload fails validation: {cause}"
            held.finish(lease, settlement.invalid(reason, self._options), now)
            log.warning("%s", reason, extra=lease.log_fields)
        return _NOT_STARTED

    def _hooks_for(self, lease: Delivery) -> list[Hook]:
        return (b"traceparent" in lease.fields and self._hooks_if_traced) or self._hooks

    def _returned(self, lease: Delivery, answer: object) -> None:
        if Forks.depth != self._fork_depth:
            exit_forked_child(None)
        if not (
            answer is None
            or answer is True
            or answer is False
            or type(answer) is Decision
            or lease.requested
        ):
            return self._raised(lease, _not_a_decision(answer))
        now = lease.returned_at = monotonic()
        if answer is None or answer is _ACK or answer is True or lease.requested:
            how = ACK
        elif answer is Decision.RETRY or answer is False:
            how = settlement.retry(self._options.visibility_timeout)
        elif lease.defer():
            return self._context.metrics.count(catalogue.DEFERRED)
        return self._held.finish(lease, lease.requested or how, now)

    def _raised(self, lease: Delivery, error: BaseException) -> None:
        if Forks.depth != self._fork_depth:
            exit_forked_child(error)
        # Describing the error runs the app's code, so the run's time limits still apply.
        now, text, requested = monotonic(), tracebacks.describe(error), lease.requested
        if (
            self._context.stopping
            and not lease.is_overdue
            and not (requested and requested.action == "park")
        ):
            how = requested or settlement.RELEASE
        else:
            how = settlement.failure(text, lease.failures + 1, self._options, requested)
        if self._on_failure:
            self._on_failure(lease, error)
        lease.returned_at = now
        self._held.finish(lease, how, now)
        self._context.failures.add("the handler failed", error, lease.log_fields, text)


async def _within(limit: float, call: Any) -> Any:
    try:
        async with asyncio.timeout(limit) as timer:
            return await call
    except TimeoutError as error:
        if not timer.expired():
            raise
        text = f"the handler ran past its timeout of {format_duration(limit)}"
        # The cancellation shows where it was stuck. Python 3.11.2 gives it as no cause.
        raise TimeoutError(text) from error.__context__


def _not_a_decision(answer: object) -> TypeError:
    if type(answer) is CoroutineType:
        answer.close()
    return TypeError(
        f"the handler returned a {type(answer).__name__}: return a Decision, True, False or None"
    )
