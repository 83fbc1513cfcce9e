"""A request to settle a lease, and how it is described to settle.lua."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from workers.broker.enqueue.outgoing import Outgoing
from workers.core import tracebacks
from workers.core.settlement import Settlement
from workers.core.units import to_millis

# Sized to keep each script to about a millisecond or two.
_WORK_PER_SCRIPT = 200
_BYTES_PER_WORK = 5000
# About what Redis needs for a kept result, or for a message that waits outside the stream, beyond
# their own bytes.
_BYTES_PER_RECORD = 100


class Group(Protocol):
    """Messages that a feature stores together."""

    @property
    def messages(self) -> Sequence[Outgoing]: ...
    def described(self) -> object: ...


@dataclass(slots=True)
class OnAck:
    """What is stored in the same step as an ack, and dropped with any other settlement."""

    result: bytes = b""
    follow_ups: Sequence[Outgoing] = ()
    joins: Sequence[Group] = ()

    @property
    def messages(self) -> Sequence[Outgoing]:
        if not self.joins:
            return self.follow_ups
        return [*self.follow_ups, *(each for join in self.joins for each in join.messages)]

    @property
    def size(self) -> int:
        """About how much memory it takes in Redis."""
        size = len(self.result)
        for each in self.messages:
            size += each.envelope.size + (_BYTES_PER_RECORD if each.envelope.terms else 0)
        return size


@dataclass(slots=True)
class SettleRequest:
    """`facts` spare the script reading the entry. ending.lua and failures.lua say what they are."""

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


@dataclass
class Share:
    """The requests of one script call, as they are `described`, and their errors' shared parts."""

    requests: list[SettleRequest] = field(default_factory=list)
    described: list[dict[str, object]] = field(default_factory=list)
    error_parts: dict[str, str] = field(default_factory=dict)
    work: float = 0

    def add(self, request: SettleRequest) -> None:
        how = request.settlement
        lease = {"entry": request.entry, "count": request.delivery_count, **request.facts}
        lease["action"], lease["outcome"] = how.action, how.outcome
        self.requests.append(request)
        self.described.append(lease)
        self.work += 1 + request.size / _BYTES_PER_WORK  # it may have to be read, as to park it
        if how.action == "ack":
            self._add_ack(lease, request)
            return
        self.work += 1
        lease |= {"delay": to_millis(how.delay), "reason": how.reason, "is_timeout": how.is_timeout}
        if how.error:
            lease["error"] = tracebacks.share(how.error, self.error_parts)
            lease["cause"] = how.cause or ""

    def _add_ack(self, lease: dict[str, object], request: SettleRequest) -> None:
        if growth := request.growth:
            lease["growth"] = growth
            self.work += growth / _BYTES_PER_WORK
        if not (on_ack := request.on_ack):
            return
        if on_ack.result:
            lease["result"] = on_ack.result
        if on_ack.follow_ups:
            lease["follow_ups"] = [each.described() for each in on_ack.follow_ups]
        if on_ack.joins:
            lease["joins"] = [each.described() for each in on_ack.joins]
        self.work += len(on_ack.messages)


def in_shares(requests: Sequence[SettleRequest]) -> Iterator[Share]:
    share = Share()
    for request in requests:
        share.add(request)
        if share.work >= _WORK_PER_SCRIPT:
            yield share
            share = Share()
    if share.requests:
        yield share
