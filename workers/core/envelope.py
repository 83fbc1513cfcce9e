"""A message on its way into a queue, and the fields that it is stored in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from workers.core.codec import BEFORE_HINTS

DATA_FIELD = b"data"
HINTS_FIELD = b"wq1.hints"
ID_FIELD = b"wq1.id"
DELIVERED_FIELD = b"wq1.delivered"
HEADERS_FIELD = b"wq1.headers"
EXPIRES_FIELD = b"wq1.expires"
TIME_LIMITS_FIELD = b"wq1.time_limits"  # its `timeout` and `soft_timeout`, as a JSON array
OWN_FIELDS_PREFIX = b"wq1."

# How a message is to be stored, as broker/enqueue/adding.lua and the features' hooks read it.
Terms: TypeAlias = Mapping[str, Any]


@dataclass(slots=True)  # made in a third of a named tuple's time
class Envelope:
    """`fields` are the entry's names and values in turn, and begin with the payload's."""

    fields: tuple[bytes, ...]
    terms: Terms
    options: Mapping[str, Any] | None = None  # as they were given, for an app's tests

    @property
    def payload(self) -> bytes:
        return self.fields[1]

    @property
    def hints(self) -> bytes:
        return field_of(self.fields, HINTS_FIELD) or b""

    @property
    def encoded(self) -> bytes:
        """Its payload with its hints, as `Codec.decode` takes them."""
        return self.payload + BEFORE_HINTS + self.hints if self.hints else self.payload

    @property
    def size(self) -> int:
        return sum(map(len, self.fields))

    def with_fields(self, fields: tuple[bytes, ...]) -> "Envelope":
        return Envelope(self.fields + fields, self.terms, self.options) if fields else self


class Metadata(NamedTuple):
    """All of an envelope but its payload."""

    fields: tuple[bytes, ...]
    terms: Terms
    options: Mapping[str, Any] | None = None

    def around(self, payload: bytes, hints: bytes = b"") -> Envelope:
        fields, terms, options = self
        if hints:
            return Envelope((DATA_FIELD, payload, HINTS_FIELD, hints, *fields), terms, options)
        return Envelope((DATA_FIELD, payload, *fields), terms, options)

    def plus(self, other: "Metadata") -> "Metadata":
        return Metadata(self.fields + other.fields, {**self.terms, **other.terms}, self.options)


NO_METADATA = Metadata((), {})


def field_of(fields: Sequence[bytes], name: bytes) -> bytes | None:
    return next((fields[at + 1] for at in range(0, len(fields), 2) if fields[at] == name), None)
