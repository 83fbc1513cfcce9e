"""What a row of the outbox holds."""

import hashlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import msgpack

from workers.broker.enqueue.outgoing import new_id
from workers.core.envelope import Envelope

_FORMAT = 1
SEVERAL_LANES = 0


class Destination(NamedTuple):
    """A queue. Its URL is not stored, since that may hold a password."""

    key: str
    has_own_url: bool


class Parcel(NamedTuple):
    queue: Destination
    envelope: Envelope


@dataclass(frozen=True)
class Row:
    """One message, or a join: its members, and after them its `callbacks`."""

    token: str
    created_at: int  # in milliseconds, by the producer's clock
    parcels: list[Parcel]
    callbacks: int = 0

    @classmethod
    def of_message(cls, parcel: Parcel) -> Self:
        token, envelope = new_id(), parcel.envelope
        named = replace(envelope, terms={"id": token, **envelope.terms, "keeps_id": True})
        return cls(token, now(), [Parcel(parcel.queue, named)])

    @classmethod
    def of_join(cls, members: list[Parcel], callbacks: list[Parcel]) -> Self:
        return cls(new_id(), now(), members + callbacks, len(callbacks))

    @classmethod
    def read(cls, token: str, created_at: int, body: bytes) -> Self:
        """Raises `ValueError` if the body is not one of ours."""
        try:
            version, *rest = msgpack.unpackb(body, use_list=False)
            if version == _FORMAT:
                callbacks, (first, *others) = rest
                parcels = [
                    Parcel(Destination(str(key), has_own_url), Envelope(fields, dict(terms)))
                    for (key, has_own_url), fields, terms in (first, *others)
                ]
                return cls(token, created_at, parcels, int(callbacks))
        except (ValueError, TypeError):
            pass
        raise ValueError("the row is damaged, or a newer release wrote it")

    @property
    def id(self) -> str:
        """Of the message or the join."""
        return self.token if self.callbacks else str(self.parcels[0].envelope.terms["id"])

    @property
    def queue(self) -> Destination:
        return self.parcels[0].queue

    @property
    def members(self) -> list[Parcel]:
        return self.parcels[: len(self.parcels) - self.callbacks]

    @cached_property
    def lanes(self) -> frozenset[int]:
        """Rows that share a lane must be sent in order."""
        return frozenset(lane for parcel in self.members for lane in _lanes_of(parcel))

    def columns(self) -> dict[str, Any]:
        parcels = [(queue, each.fields, dict(each.terms)) for queue, each in self.parcels]
        return {
            "token": self.token,
            "queue": self.queue.key,
            "lane": self.lane,
            "created_at": self.created_at,
            "body": msgpack.packb((_FORMAT, self.callbacks, parcels)),
        }

    @property
    def lane(self) -> int | None:
        """As one column can tell it."""
        if len(self.lanes) > 1 or (self.lanes and self.callbacks):
            return SEVERAL_LANES
        return min(self.lanes, default=None)


def now() -> int:
    return time.time_ns() // 1_000_000


def _lanes_of(parcel: Parcel) -> Iterator[int]:
    """Its partition, and its debounce key, under which a late row would replace a newer one."""
    for term in "backlog", "debounce":
        if name := parcel.envelope.terms.get(term):
            digest = hashlib.blake2b(msgpack.packb((parcel.queue.key, term, name)), digest_size=8)
            yield int.from_bytes(digest.digest(), signed=True)
