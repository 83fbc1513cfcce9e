"""Collects what a handler wants enqueued with its ack, within limits."""

from workers.broker.enqueue.outgoing import Outgoing
from workers.broker.settle.requests import OnAck
from workers.core.errors import InvalidMessageError
from workers.features.joins.store import JoinPlan

# It is all stored in one step, during which Redis serves nobody else. These keep that step well
# under a second, with a message counted by how much work it is.
_MOST_WORK, _MOST_BYTES, _MOST_QUEUES = 40_000, 16 << 20, 1000
_AS_A_MEMBER, _WITH_OPTIONS = 4, 10


def add_message(on_ack: OnAck, message: Outgoing) -> None:
    work = _WITH_OPTIONS if message.envelope.terms else 1
    # One message alone is bound only by its queue's own limit.
    _count(on_ack, {message.keys.stream}, message.size, work, is_alone=not on_ack.work)
    on_ack.follow_ups.append(message)


def add_join(on_ack: OnAck, join: JoinPlan) -> None:
    work = sum(_WITH_OPTIONS if each.envelope.terms else _AS_A_MEMBER for each in join.members)
    queues, size = {each.keys.stream for each in join.messages}, sum(m.size for m in join.messages)
    _count(on_ack, queues, size, max(work, _WITH_OPTIONS))
    on_ack.joins.append(join)


def _count(
    on_ack: OnAck, queues: set[str], size: int, work: int, *, is_alone: bool = False
) -> None:
    if len(on_ack.queues) + len(queues - on_ack.queues) > _MOST_QUEUES:
        raise InvalidMessageError(
            f"one ack reaches at most {_MOST_QUEUES:,} queues: call enqueue_all in a step"
        )
    if on_ack.work + work > _MOST_WORK:
        raise InvalidMessageError(
            f"one ack takes at most {_MOST_WORK:,} follow-ups, where a join's member counts as "
            f"{_AS_A_MEMBER} and a message with options as {_WITH_OPTIONS}: call enqueue_many, "
            "or the join's own enqueue, in a step"
        )
    if on_ack.size + size > _MOST_BYTES and not is_alone:
        raise InvalidMessageError(
            f"one ack takes at most {_MOST_BYTES >> 20} MiB of messages: send references"
        )
    on_ack.work += work
    on_ack.size += size
    on_ack.queues |= queues
