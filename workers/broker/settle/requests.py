"""A request to settle a lease, and how it is described to settle.lua."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from workers.broker.enqueue.outgoing import Outgoing
from workers.core import tracebacks
from workers.core.settlement import ACK, Settlement
from workers.core.units import to_millis

# Sized to keep each script to about a millisecond or two. A lease or a follow-up is as much work as
# so many bytes.
_MOST_BYTES, _BYTES_PER_UNIT = 1_000_000, 2700


class Group(Protocol):
    """Messages that a feature stores together."""

    def described(self) -> object: ...


@dataclass(slots=True)
class OnAck:
    """What is enqueued in the same step as an ack, and dropped with any other settlement."""

    follow_ups: list[Outgoing] = field(default_factory=list)
    joins: list[Group] = field(default_factory=list)
    queues: set[str] = field(default_factory=set)
    size: int = 0  # about how much memory it takes in Redis
    work: int = 0  # in units of one plain follow-up


@dataclass(slots=True)
class SettleRequest:
    """It also says what the worker knows of the message, so that the script need not read it."""

    entry: bytes
    delivery_count: int
    settlement: Settlement
    own: Mapping[bytes, bytes] = field(default_factory=dict)  # the message's fields that are ours
    size: int = 0  # of all its fields
    task: str | None = None
    keep: int = 0  # for how many milliseconds the task's final state is kept
    result: bytes = b""
    on_ack: OnAck | None = None
    facts: Mapping[str, object] | None = None  # the rarer ones, by their names in Lua
    summary: bytes = b""  # what is kept of it, beside its result

    @property
    def stores(self) -> int:
        """About how many bytes it adds to Redis, if it is an ack."""
        return len(self.result) + (self.on_ack.size if self.on_ack else 0)

    def details(self, error_parts: dict[str, str]) -> dict[str, object]:
        """What few requests have. The long parts of an error are added to `error_parts`."""
        how, on_ack, details = self.settlement, self.on_ack, dict(self.facts or ())
        if how.action != "ack":
            details |= {"action": how.action, "outcome": how.outcome, "delay": to_millis(how.delay)}
        elif on_ack:
            details["stored"] = on_ack.size
            details["follow_ups"] = [each.as_follow_up() for each in on_ack.follow_ups]
            if on_ack.joins:
                details["joins"] = [each.described() for each in on_ack.joins]
        if how.reason is not None:
            details["reason"] = how.reason
        if how.error:
            error = tracebacks.share(how.error, error_parts)
            details |= {"error": error, "cause": how.cause or "", "is_timeout": how.is_timeout}
        return details


def in_shares(requests: Sequence[SettleRequest]) -> Iterator[Sequence[SettleRequest]]:
    """As many at a time as keep a script short. It may have to read a message, as to park it."""
    start, work = 0, 0
    for end, each in enumerate(requests, 1):
        work += _BYTES_PER_UNIT + each.size + len(each.result)
        if each.on_ack:
            work += _BYTES_PER_UNIT * each.on_ack.work + each.on_ack.size
        elif each.settlement is not ACK:
            work += _BYTES_PER_UNIT
        if work >= _MOST_BYTES:
            yield requests[start:end]
            start, work = end, 0
    if work:
        yield requests[start:]
