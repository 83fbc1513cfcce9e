"""A message as it was claimed. Nothing here changes afterwards, so any thread may read it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Final

from workers.broker.leases import count_in
from workers.core.envelope import (
    DATA_FIELD,
    DELIVERED_FIELD,
    EXPIRES_FIELD,
    HEADERS_FIELD,
    HINTS_FIELD,
    ID_FIELD,
    OWN_FIELDS_PREFIX,
)

_NO_FIELDS: Mapping[bytes, bytes] = {}


@dataclass(frozen=True, slots=True)
class Claim:
    """What the messages of one round trip share. Redis leased them after `asked_at`."""

    asked_at: float
    arrived_at: float
    start_by: float  # or 0, if the queue is paused
    clock_offset: float  # Redis's clock minus ours
    refusals: int  # see `HeldLeases.refuse`
    counted_at: Mapping[bytes, bytes]  # when each entry's start counts toward a partial rate
    is_admitted: bool  # the gate's answer to the claim stands for the start too


class Message:
    """From a row of `Poll.claimed`. A frozen dataclass would take several times as long to make."""

    __slots__ = (
        *("claim", "entry", "fields", "count", "note", "arrival"),
        *("payload", "hints", "own", "size"),
    )

    def __init__(
        self,
        claim: Claim,
        entry: bytes,
        fields: list[bytes],
        count: int = 1,
        note: bytes | None = None,
        arrival: bytes | None = None,
    ) -> None:
        self.claim: Final = claim
        self.entry: Final = entry
        self.fields: Final = fields  # names and values in turn
        self.count: Final = count  # Redis's delivery count of this entry
        self.note: Final = note  # on its earlier deliveries
        self.arrival: Final = arrival  # in the backlog, in microseconds on Redis's clock
        payload: bytes | None
        if len(fields) == 2 and fields[0] == DATA_FIELD:
            payload, hints, own, size = fields[1], b"", _NO_FIELDS, len(fields[1])
        else:
            payload, hints, own, size = _read(fields)
        self.payload: Final = payload
        self.hints: Final = hints
        self.own: Final = own  # our fields, except for the hints and the headers
        self.size: Final = size

    @property
    def id(self) -> str:
        return (self.own.get(ID_FIELD) or self.entry).decode(errors="replace")

    @property
    def delivery(self) -> int:
        earlier = self.own.get(DELIVERED_FIELD, b"")
        return self.count + (int(earlier[:15]) if earlier.isdigit() else 0)

    @property
    def failures(self) -> int:
        return count_in(self.note, "failures")

    @property
    def interruptions(self) -> int:
        return count_in(self.note, "interruptions")

    @property
    def resumes(self) -> bool:
        """Whether its last run was only interrupted, so that it goes on even past its expiry."""
        return self.count - 1 > count_in(self.note, "ended")

    @property
    def expires_at(self) -> float:
        """On our clock."""
        expires = self.own.get(EXPIRES_FIELD, b"")
        return int(expires[:15]) / 1000 - self.claim.clock_offset if expires.isdigit() else math.inf


def _read(fields: list[bytes]) -> tuple[bytes | None, bytes, Mapping[bytes, bytes], int]:
    payload, hints, own, size, at = None, b"", {}, 0, len(fields)
    while at:  # backwards, since of two fields with one name the first counts
        at -= 2
        name, value = fields[at], fields[at + 1]
        size += len(name) + len(value)
        if name == DATA_FIELD:
            payload = value
        elif name == HINTS_FIELD:
            hints = value
        elif name[:4] == OWN_FIELDS_PREFIX and name != HEADERS_FIELD:
            own[name] = value
    return payload, hints, own, size
