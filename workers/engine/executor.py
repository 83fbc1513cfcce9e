"""Runs one message: decodes it, calls the handler within its hooks, and decides how to settle."""

import asyncio
import inspect
import logging
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from time import monotonic
from typing import Any

from workers.core import settlement
from workers.core.callables import is_async, with_optional_second
from workers.core.codec import UnreadableError, check_size
from workers.core.current import running_lease
from workers.core.settlement import ACK, Settlement
from workers.core.units import format_duration
from workers.engine.context import WorkerContext
from workers.engine.delivery import Delivery
from workers.engine.held import HeldLeases
from workers.engine.loop import EventLoop
from workers.lease import Decision
from workers.telemetry import catalogue, tracing

log = logging.getLogger(__name__)

_NOT_STARTED = object()
_NO_SPAN = nullcontext()
_ACK = Decision.ACK


@dataclass
class Executor:
    """`run` and `arun` are the hot path. When they return, the lease is finished or deferred."""

    _context: WorkerContext
    _held: HeldLeases
    _loop: EventLoop
    _on_failure: Callable[[Delivery, BaseException], None] | None

    def __post_init__(self) -> None:
        self._options = self._context.options
        self._decode = self._context.consumer.queue.codec.decode
        self._receiver: tracing.Receiver | None = None
        handler = self._context.consumer.handler
        self._call = call = with_optional_second(handler)
        if not is_async(handler) and is_async(inspect.unwrap(handler)):
            # A sync decorator may run the coroutine itself, or hand it on to us.
            self._call = lambda message, lease: self._loop.wait_for(call(message, lease))

    def find_tracer(self) -> None:
        """Only within the lifespan, since an app may set its tracer provider there."""
        self._receiver = tracing.receiver(self._context.consumer.key, self._options.consumer_group)

    def run(self, lease: Delivery) -> None:
        if (message := self._begin(lease)) is _NOT_STARTED:
            return
        try:
            with self._span(lease):
                answer = self._call(message, lease)
        except BaseException as error:
            self._raised(lease, error)
        else:
            self._returned(lease, answer)

    async def arun(self, lease: Delivery) -> None:
        if (message := self._begin(lease)) is _NOT_STARTED:
            return
        try:
            with self._span(lease):
                call, limit = self._call(message, lease), self._options.timeout
                answer = await (_within(limit, call) if limit else call)
        except BaseException as error:
            self._raised(lease, error)
        else:
            self._returned(lease, answer)

    def _begin(self, lease: Delivery) -> Any:
        """The message for the handler, or _NOT_STARTED if the lease has been dealt with."""
        held, claim, now = self._held, lease.claim, monotonic()
        if self._context.stopping or claim.refusals != held.refusals or now > claim.start_by:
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
            reason = f"the payload fails validation: {error}"
            log.warning(reason, extra=lease.log_fields)
            held.finish(lease, settlement.invalid(reason, self._options), now)
        return _NOT_STARTED

    def _span(self, lease: Delivery) -> AbstractContextManager[object]:
        receiver = self._receiver
        if receiver and (receiver.traces_all or b"traceparent" in lease.fields):
            return receiver.span(lease.fields, lease.id, lease.delivery)
        return _NO_SPAN

    def _returned(self, lease: Delivery, answer: object) -> None:
        now = lease.returned_at = monotonic()
        if answer is None or answer is _ACK or answer is True or lease.requested:
            how = ACK
        elif answer is Decision.RETRY or answer is False:
            how = settlement.retry(self._options.visibility_timeout)
        elif answer is not Decision.DEFERRED:
            return self._raised(lease, _not_a_decision(answer))
        elif lease.defer():
            return self._context.metrics.count(catalogue.DEFERRED)
        return self._held.finish(lease, lease.requested or how, now)

    def _raised(self, lease: Delivery, error: BaseException) -> None:
        now = lease.returned_at = monotonic()
        _drop_own_frames(error)
        log.error("the handler failed", exc_info=error, extra=lease.log_fields)
        if self._on_failure:
            self._on_failure(lease, error)
        self._held.finish(lease, lease.requested or self._after_failure(lease, error), now)

    def _after_failure(self, lease: Delivery, error: BaseException) -> Settlement:
        if self._context.stopping and not lease.is_overdue:
            return settlement.RELEASE
        text = "".join(traceback.format_exception(error))
        return settlement.failure(text, lease.failures + 1, self._options)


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


def _drop_own_frames(error: BaseException) -> None:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__package__") == __package__:
        frames = frames.tb_next
    error.__traceback__ = frames


def _not_a_decision(answer: object) -> TypeError:
    if inspect.iscoroutine(answer):
        answer.close()
    return TypeError(
        f"the handler returned a {type(answer).__name__}: return a Decision, True, False or None"
    )
