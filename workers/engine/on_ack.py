"""Collects what a handler wants enqueued with its ack, within limits."""

from workers.core.errors import InvalidMessageError
from workers.store.joins import JoinPlan
from workers.store.packing import Outgoing
from workers.store.settling import OnAck

# It is all stored in one step, during which Redis serves nobody else.
_MOST_FOLLOW_UPS, _MOST_MEMBERS, _MOST_BYTES = 100_000, 10_000, 256 << 20


class OnAckBuilder:
    def __init__(self) -> None:
        self._follow_ups: list[Outgoing] = []
        self._joins: list[JoinPlan] = []
        self._members = self._bytes = 0

    def add(self, message: Outgoing) -> None:
        if len(self._follow_ups) == _MOST_FOLLOW_UPS:
            raise InvalidMessageError(
                f"one ack takes at most {_MOST_FOLLOW_UPS:,} follow-ups: use enqueue_many"
            )
        self._count_bytes(len(message.envelope.payload))
        self._follow_ups.append(message)

    def add_join(self, join: JoinPlan) -> None:
        members = self._members + max(1, len(join.members))
        if members > _MOST_MEMBERS:
            raise InvalidMessageError(
                f"the joins of one ack take at most {_MOST_MEMBERS:,} members: call the join's "
                "own enqueue() in a step"
            )
        messages = [*join.members, join.then, *filter(None, [join.otherwise])]
        self._count_bytes(sum(len(each.envelope.payload) for each in messages))
        self._members = members
        self._joins.append(join)

    def build(self, result: bytes | None) -> OnAck:
        return OnAck(result, self._follow_ups, self._joins)

    def _count_bytes(self, more: int) -> None:
        size = self._bytes + more
        if size > _MOST_BYTES:
            raise InvalidMessageError(
                f"one ack takes at most {_MOST_BYTES >> 20} MiB of messages: send references"
            )
        self._bytes = size
