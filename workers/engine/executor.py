"""What comes before and after a call of the handler, alike for threads and tasks."""

import inspect
import logging
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from time import monotonic
from typing import Any

from workers.core import settlement
from workers.core.codec import UnreadableError, check_size
from workers.core.consumer import accepts
from workers.core.settlement import ACK, Settlement
from workers.engine.delivery import Delivery
from workers.engine.desk import Desk
from workers.lease import Decision
from workers.telemetry import catalogue, tracing

log = logging.getLogger(__name__)

NOT_STARTED = object()
_NO_SPAN = nullcontext()
_ACK = Decision.ACK


class Executor:
    """`returned` and `raised` say whether the lane still has a slot to go on with."""

    def __init__(self, desk: Desk) -> None:
        handler = desk.consumer.handler
        self.call: Callable[[Any, Delivery], Any] = (
            handler if accepts(handler, 2) else lambda message, _: handler(message)
        )
        self.receiver: tracing.Receiver | None = None
        self._desk = desk
        self._decode = desk.consumer.queue._codec.decode
        self._size_limit = desk.options.max_payload_size

    def find_tracer(self) -> None:
        """Only within the lifespan, since an app may set its tracer provider there."""
        desk = self._desk
        self.receiver = tracing.receiver(desk.consumer.key, desk.options.consumer_group)

    def begin(self, lease: Delivery, admitted: bool) -> Any:
        """The message for the handler, or NOT_STARTED if the lease has been dealt with."""
        desk, now = self._desk, monotonic()
        claim = lease.claim
        if (
            not admitted
            or desk.stopping
            or claim.asked_at < desk.void_before
            or now > claim.start_by
        ):
            desk.refuse(lease)
            return NOT_STARTED
        lease.started_at = now
        try:
            payload = lease.payload
            if payload is None:
                raise UnreadableError("the entry has no data field")
            if len(payload) > self._size_limit:
                check_size(payload, self._size_limit)
            return self._decode(payload)
        except UnreadableError as error:
            desk.finish(lease, settlement.park(str(error)), now)
        except BaseException as error:  # a validator may raise anything
            reason = f"the payload fails validation: {error}"
            log.warning(reason, extra=lease.log_fields)
            desk.finish(lease, settlement.invalid(reason, desk.options), now)
        return NOT_STARTED

    def span(self, lease: Delivery) -> AbstractContextManager[object]:
        receiver = self.receiver
        if receiver and (receiver.traces_all or b"traceparent" in lease.fields):
            return receiver.span(lease.fields, lease.id, lease.delivery)
        return _NO_SPAN

    def returned(self, lease: Delivery, answer: object) -> bool:
        desk = self._desk
        now = lease.returned_at = monotonic()
        if answer is None or answer is _ACK or answer is True or lease.requested:
            how = ACK
        elif answer is Decision.RETRY or answer is False:
            how = settlement.retry(desk.options.visibility_timeout)
        elif answer is not Decision.DEFERRED:
            return self.raised(lease, _not_a_decision(answer))
        elif desk.defer(lease):
            desk.metrics.count(catalogue.DEFERRED)
            return desk.take_slot()
        desk.finish(lease, lease.requested or how, now)
        return True

    def raised(self, lease: Delivery, error: BaseException) -> bool:
        now = lease.returned_at = monotonic()
        _drop_own_frames(error)
        log.error("the handler failed", exc_info=error, extra=lease.log_fields)
        self._desk.on_failure(lease, error)
        self._desk.finish(lease, lease.requested or self._after_failure(lease, error), now)
        return True

    def _after_failure(self, lease: Delivery, error: BaseException) -> Settlement:
        if self._desk.stopping and not lease.is_overdue:
            return settlement.RELEASE
        text = "".join(traceback.format_exception(error))
        return settlement.failure(text, lease.failures + 1, self._desk.options)


def ask_gate(desk: Desk) -> Callable[[], Any] | None:
    """The consumer's gate as a function of nothing. Its answer may need awaiting."""
    ready = desk.consumer.ready
    if ready is None or accepts(ready, 0):
        return ready
    return lambda: ready(desk.resources)


def gate_failed(desk: Desk) -> bool:
    log.exception("the ready gate raised, and counts as closed", extra={"queue": desk.consumer.key})
    return False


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
