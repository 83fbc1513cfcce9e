"""Collects what a handler wants enqueued with its ack, within limits."""

from workers.core.errors import InvalidMessageError
from workers.store import acking
from workers.store.joins import JoinPlan
from workers.store.packing import Outgoing
from workers.store.settling import OnAck

# It is all stored in one step, during which Redis serves nobody else.
_MOST_FOLLOW_UPS, _MOST_MEMBERS, _MOST_BYTES = 100_000, 10_000, 256 << 20


class OnAckBuilder:
    def __init__(self) -> None:
        self.follow_ups: list[Outgoing] = []
        self._joins: list[JoinPlan] = []
        self._members = self._bytes = self._fields = 0

    def add(self, message: Outgoing) -> bool:
        """Returns whether an ack in bulk can still take it all."""
        if len(self.follow_ups) == _MOST_FOLLOW_UPS:
            raise InvalidMessageError(
                f"one ack takes at most {_MOST_FOLLOW_UPS:,} follow-ups: use enqueue_many"
            )
        fields, terms = message.envelope.fields, message.envelope.terms
        self._count_bytes(len(fields[1]))
        self._fields += len(fields)
        self.follow_ups.append(message)
        return not terms and self._fields <= acking.MOST_FIELDS and self._bytes <= acking.MOST_BYTES

    def add_join(self, join: JoinPlan) -> None:
        members = self._members + max(1, len(join.members))
        if members > _MOST_MEMBERS:
            raise InvalidMessageError(
                f"the joins of one ack take at most {_MOST_MEMBERS:,} members: call the join's "
                "own enqueue() in a step"
            )
        self._count_bytes(sum(len(each.envelope.payload) for each in join.messages))
        self._members = members
        self._joins.append(join)

    def build(self, result: bytes) -> OnAck:
        return OnAck(result, self.follow_ups, self._joins)

    def _count_bytes(self, more: int) -> None:
        size = self._bytes + more
        if size > _MOST_BYTES:
            raise InvalidMessageError(
                f"one ack takes at most {_MOST_BYTES >> 20} MiB of messages: send references"
            )
        self._bytes = size
