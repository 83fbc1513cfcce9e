"""Collects what a handler wants enqueued with its ack, within limits."""

from workers.broker.enqueue.outgoing import Outgoing
from workers.broker.settle.requests import OnAck
from workers.core.errors import InvalidMessageError
from workers.features.joins.store import JoinPlan

# It is all stored in one step, during which Redis serves nobody else. These keep that step well
# under a second, with a message counted by how much work it is.
_MOST_WORK, _MOST_BYTES, _MOST_QUEUES = 40_000, 16 << 20, 1000
_AS_A_MEMBER, _WITH_OPTIONS = 4, 10


class FollowUps:
    """Each method returns all that has been added so far."""

    def __init__(self) -> None:
        self._messages: list[Outgoing] = []
        self._joins: list[JoinPlan] = []
        self._queues: set[str] = set()
        self._work = self._bytes = 0

    def add(self, message: Outgoing) -> OnAck:
        work = _WITH_OPTIONS if message.envelope.terms else 1
        size = OnAck(follow_ups=[message]).size
        # One message alone is bound only by its queue's own limit.
        self._count({message.keys.stream}, size, work, is_alone=not self._work)
        self._messages.append(message)
        return OnAck(b"", self._messages, self._joins)

    def add_join(self, join: JoinPlan) -> OnAck:
        work = sum(_WITH_OPTIONS if each.envelope.terms else _AS_A_MEMBER for each in join.members)
        queues = {each.keys.stream for each in join.messages}
        self._count(queues, OnAck(joins=[join]).size, max(work, _WITH_OPTIONS))
        self._joins.append(join)
        return OnAck(b"", self._messages, self._joins)

    def _count(self, queues: set[str], size: int, work: int, *, is_alone: bool = False) -> None:
        further = queues - self._queues
        if len(self._queues) + len(further) > _MOST_QUEUES:
            raise InvalidMessageError(
                f"one ack reaches at most {_MOST_QUEUES:,} queues: call enqueue_all in a step"
            )
        if self._work + work > _MOST_WORK:
            raise InvalidMessageError(
                f"one ack takes at most {_MOST_WORK:,} follow-ups, where a join's member counts as "
                f"{_AS_A_MEMBER} and a message with options as {_WITH_OPTIONS}: call enqueue_many, "
                "or the join's own enqueue, in a step"
            )
        size += self._bytes
        if size > _MOST_BYTES and not is_alone:
            raise InvalidMessageError(
                f"one ack takes at most {_MOST_BYTES >> 20} MiB of messages: send references"
            )
        self._work, self._bytes = self._work + work, size
        self._queues |= further
