"""Has Redis deliver a message again after a run that went well, as a crash at the ack would."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from workers.core import settlement
from workers.core.consumer import Consumer, accepts, is_async
from workers.core.settlement import Settlement
from workers.lease import Decision, Lease

if TYPE_CHECKING:
    from workers.queue import Queue
    from workers.store.producer import Outgoing


def losing_first_acks(consumer: Consumer) -> Consumer:
    """The same consumer, but that the first ack of each message releases it instead."""
    handler, repeated = consumer.handler, set[str]()
    call: Callable[[Any, Lease[Any]], Any]
    call = handler if accepts(handler, 2) else lambda message, _: handler(message)

    def handle(message: Any, real: Lease[Any]) -> object:
        lease = _LosingLease(real, repeated)
        return lease.ack_if_asked(call(message, lease))

    async def handle_async(message: Any, real: Lease[Any]) -> object:
        lease = _LosingLease(real, repeated)
        return lease.ack_if_asked(await call(message, lease))

    return replace(consumer, handler=handle_async if is_async(handler) else handle)


def _delegated(name: str) -> Any:
    return property(lambda self: getattr(self._real, name))


class _LosingLease(Lease[Any]):
    """The real lease, but for a message's first ack. `repeated` holds the ids that had theirs."""

    id = _delegated("id")
    queue = _delegated("queue")
    delivery = _delegated("delivery")
    failures = _delegated("failures")
    lost = _delegated("lost")
    stopping = _delegated("stopping")
    resources = _delegated("resources")
    retry = _delegated("retry")
    bind_liveness = _delegated("bind_liveness")

    def __init__(self, real: Lease[Any], repeated: set[str]) -> None:
        self._real = real
        self._repeated = repeated

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def ack_if_asked(self, answer: object) -> object:
        if answer is None or answer is True or answer is Decision.ACK:
            self.ack()
        return answer

    def _settle(self, make: Callable[[], Settlement]) -> None:
        self._real._settle(lambda: self._unless_first_ack(make()))

    def _unless_first_ack(self, made: Settlement) -> Settlement:
        if made.action != "ack" or self.id in self._repeated:
            return made
        self._repeated.add(self.id)
        return settlement.RELEASE

    def _follow_with(self, queue: "Queue[Any]", message: "Outgoing") -> None:
        self._real._follow_with(queue, message)
