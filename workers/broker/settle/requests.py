"""A request to settle a lease, and the arguments of the script that carries it out."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from pydantic_core import to_json

from workers.broker.enqueue.outgoing import Outgoing, Packer
from workers.core import tracebacks
from workers.core.settlement import Settlement
from workers.core.units import to_millis
from workers.features.joins.store import JoinPlan, new_join_id

# As lua/settle.lua describes it. A list holds the text of what Redis would not do.
Result: TypeAlias = bytes | list[bytes]

# Sized to keep each script to about a millisecond or two.
_REQUESTS_PER_SCRIPT = 100
_BYTES_PER_REQUEST = 10_000
# About what Redis needs for a kept result, or for a message that waits outside the stream, beyond
# their own bytes.
_BYTES_PER_RECORD = 100


@dataclass(slots=True)
class OnAck:
    """What is stored in the same step as an ack, and dropped with any other settlement."""

    result: bytes = b""
    follow_ups: Sequence[Outgoing] = ()
    joins: Sequence[JoinPlan] = ()

    @property
    def size(self) -> int:
        """About how much memory it takes in Redis."""
        messages = [*self.follow_ups, *(each for join in self.joins for each in join.messages)]
        records = sum(bool(each.envelope.terms) for each in messages)
        sizes = (each.envelope.size for each in messages)
        return len(self.result) + sum(sizes) + records * _BYTES_PER_RECORD


@dataclass(slots=True)
class SettleRequest:
    """`facts` spare the script reading the entry: see `end_message` in lua/lib/ending.lua."""

    entry: bytes
    delivery_count: int
    settlement: Settlement
    facts: Mapping[str, object] = field(default_factory=dict)
    on_ack: OnAck | None = None
    size: int = 0  # of the message's fields

    @property
    def growth(self) -> int:
        """By how many bytes an ack would store more than it frees."""
        record = _BYTES_PER_RECORD if self.facts.get("keep") else 0
        return max(0, record + (self.on_ack.size if self.on_ack else 0) - self.size)


class Settled(NamedTuple):
    """Of the bulk acks, those that were not carried out; and each request's result."""

    refused: set[bytes]
    left: set[bytes]  # to be sent as requests, since they were cancelled or Redis refused something
    results: list[Result]
    should_poll: bool  # messages wait that a plain read would not see


def in_scripts(requests: Sequence[SettleRequest]) -> Iterator[tuple[bytes, bytes, dict[str, str]]]:
    """The data, requests and error parts of as many scripts as it takes to keep each short."""
    remaining = iter(requests)
    while True:
        packer, error_parts, described, read = Packer(), dict[str, str](), [], 0
        for request in remaining:
            described.append(_described(request, packer, error_parts))
            read += request.size  # the script may have to read the message, as to park it
            weight = len(described) + packer.messages + (packer.size + read) // _BYTES_PER_REQUEST
            if weight >= _REQUESTS_PER_SCRIPT:
                break
        if not described:
            return
        yield packer.binary, to_json(described), error_parts


def _described(request: SettleRequest, packer: Packer, error_parts: dict[str, str]) -> object:
    how, on_ack = request.settlement, request.on_ack
    details: dict[str, object] = {
        "entry": request.entry,
        "count": request.delivery_count,
        "action": how.action,
        **request.facts,
    }
    for name, value in details.pop("map", {}).items():  # type: ignore[attr-defined]
        if name[4:] in (b"id", b"dedup", b"debounce", b"join", b"joined"):
            details[name[4:].decode()] = value.decode(errors="replace")
    if how.outcome:
        details["outcome"] = how.outcome
    if how.action != "ack":
        details["delay"] = to_millis(how.delay)
        if how.reason is not None:
            details["reason"] = how.reason
        if how.error:
            details |= {"error": tracebacks.share(how.error, error_parts), "cause": how.cause or ""}
        if how.is_timeout:
            details["is_timeout"] = True
        return details
    if growth := request.growth:
        details["growth"] = growth
    if on_ack:
        if on_ack.result:
            details["result"] = packer.data(on_ack.result)
        if on_ack.follow_ups:
            details["follow_ups"] = [packer.message(each) for each in on_ack.follow_ups]
        if on_ack.joins:
            details["joins"] = [join.packed(packer, new_join_id()) for join in on_ack.joins]
    return details
