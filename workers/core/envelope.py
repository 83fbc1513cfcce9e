"""A message on its way into a queue, and the fields that it is stored in."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple, TypedDict

from workers.core.callables import known
from workers.core.units import Duration, to_millis, to_seconds

DATA_FIELD = b"data"
ID_FIELD = b"wq1.id"
DELIVERED_FIELD = b"wq1.delivered"
DEDUP_FIELD = b"wq1.dedup"

_LONGEST_DEDUP_KEY = 1024


class BatchOptions(TypedDict, total=False):
    """The options that many messages can share."""

    delay: Duration | None
    at: datetime | None


class EnqueueOptions(BatchOptions, total=False):
    dedup: str | None
    dedup_for: Duration | None


class Terms(TypedDict, total=False):
    """How a message is to be stored. Times are in milliseconds."""

    delay: int
    at: int
    dedup: str
    keep: int


class Envelope(NamedTuple):
    """`fields` are the entry's names and values in turn, and begin with the payload's."""

    fields: tuple[bytes, ...]
    terms: Terms

    @property
    def payload(self) -> bytes:
        return self.fields[1]

    def with_fields(self, fields: tuple[bytes, ...]) -> "Envelope":
        return Envelope(self.fields + fields, self.terms) if fields else self


def field_of(fields: Sequence[bytes], name: bytes) -> bytes | None:
    return next((fields[at + 1] for at in range(0, len(fields), 2) if fields[at] == name), None)


def to_terms(options: EnqueueOptions | BatchOptions, kind: type = EnqueueOptions) -> Terms:
    return _checked(**known(options, kind))


def _checked(
    delay: Duration | None = None,
    at: datetime | None = None,
    dedup: str | None = None,
    dedup_for: Duration | None = None,
) -> Terms:
    terms = Terms()
    if at is not None:
        if delay is not None:
            raise ValueError("give delay= or at=, not both")
        if not isinstance(at, datetime) or at.utcoffset() is None:
            raise ValueError("at= needs a datetime with a time zone, such as datetime.now(UTC)")
        terms["at"] = to_millis(at.timestamp())
    elif delay is not None and (millis := to_millis(to_seconds(delay))):
        terms["delay"] = millis
    if dedup is not None:
        if not (isinstance(dedup, str) and 0 < len(dedup.encode()) <= _LONGEST_DEDUP_KEY):
            raise ValueError(f"a dedup key must be text of 1 to {_LONGEST_DEDUP_KEY} bytes")
        terms["dedup"], terms["keep"] = dedup, to_millis(to_seconds(dedup_for or 0))
    elif dedup_for is not None:
        raise ValueError("dedup_for= needs a dedup= key")
    return terms
