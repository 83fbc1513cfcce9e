"""A request to settle a lease, and the arguments of the script that carries it out."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

from workers.core import tracebacks
from workers.core.settlement import Settlement
from workers.core.units import to_millis
from workers.store.joins import JoinPlan, new_join_id
from workers.store.packing import Outgoing, Packer

# A list holds the text of what Redis would not do.
Result: TypeAlias = Literal[b"done", b"parked", b"cancelled", b"refused"] | list[bytes]

# Sized to keep each script to about a millisecond or two.
_REQUESTS_PER_SCRIPT = 100
_BYTES_PER_REQUEST = 10_000


class OnAck(NamedTuple):
    """What is stored in the same step as an ack, and dropped with any other settlement."""

    result: bytes | None = None
    follow_ups: Sequence[Outgoing] = ()
    joins: Sequence[JoinPlan] = ()

    @property
    def weight(self) -> int:
        """In requests. A message to store counts as one, and so do its bytes."""
        messages = [*self.follow_ups, *(each for join in self.joins for each in join.members)]
        size = len(self.result or b"") + sum(len(each.envelope.payload) for each in messages)
        return len(messages) + size // _BYTES_PER_REQUEST


class SettleRequest(NamedTuple):
    """`facts` spare the script reading the entry: see `end_message` in lua/lib/ending.lua."""

    entry: bytes
    delivery_count: int
    settlement: Settlement
    facts: Mapping[str, str | int] = {}
    on_ack: OnAck | None = None


class Settled(NamedTuple):
    """Of the bulk acks, those that were not carried out; and each request's result."""

    refused: set[bytes]
    cancelled: set[bytes]
    results: list[Result]
    should_poll: bool  # messages wait that a plain read would not see


def in_scripts(requests: Sequence[SettleRequest]) -> Iterator[tuple[bytes, dict[str, object]]]:
    """The binary and the named arguments of as many scripts as it takes to keep each short."""
    start = weight = 0
    for end, request in enumerate(requests, 1):
        weight += 1 + (request.on_ack.weight if request.on_ack else 0)
        if weight >= _REQUESTS_PER_SCRIPT or end == len(requests):
            packer, error_parts = Packer(), dict[str, str]()
            described = [_described(each, packer, error_parts) for each in requests[start:end]]
            yield packer.binary, {"requests": described, "error_parts": error_parts}
            start, weight = end, 0


def _described(request: SettleRequest, packer: Packer, error_parts: dict[str, str]) -> object:
    entry, count, how, facts, on_ack = request
    details: dict[str, object] = {
        "entry": entry.decode(),
        "count": count,
        "action": how.action,
        **facts,
    }
    if how.outcome:
        details["outcome"] = how.outcome
    if how.action != "ack":
        details["delay"] = to_millis(how.delay)
        if how.reason is not None:
            details["reason"] = how.reason
        if how.error:
            details |= {"error": tracebacks.share(how.error, error_parts), "cause": how.cause or ""}
    elif on_ack:
        if on_ack.result:
            details["result"] = packer.data(on_ack.result)
        if on_ack.follow_ups:
            details["follow_ups"] = list(map(packer.message, on_ack.follow_ups))
        if on_ack.joins:
            details["joins"] = [join.packed(packer, new_join_id()) for join in on_ack.joins]
    return details
