"""A message on its way into a queue, and the fields that it is stored in."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple, TypedDict
from urllib.parse import quote

from workers.core.callables import known
from workers.core.text import plain
from workers.core.units import Duration, to_millis, to_seconds

DATA_FIELD = b"data"
HINTS_FIELD = b"wq1.hints"
ID_FIELD = b"wq1.id"
DELIVERED_FIELD = b"wq1.delivered"
DEDUP_FIELD = b"wq1.dedup"
HEADERS_FIELD = b"wq1.headers"
KEEP_FIELD = b"wq1.keep"
PARTITION_FIELD = b"wq1.partition"
PRIORITY_FIELD = b"wq1.priority"
DEBOUNCE_FIELD = b"wq1.debounce"
EXPIRES_FIELD = b"wq1.expires"
JOIN_FIELD = b"wq1.join"
JOINED_FIELD = b"wq1.joined"

_LONGEST_KEY = 1024
_HIGHEST_PRIORITY = 100
_DELAYS_IN_A_DEBOUNCE = 10
_MOST_HEADERS, _MOST_HEADER_BYTES = 32, 8192


class BatchOptions(TypedDict, total=False):
    """The options that many messages can share."""

    delay: Duration | None
    at: datetime | None
    headers: Mapping[str, str] | None
    partition: str | None
    priority: int | None
    expires: Duration | datetime | None


class EnqueueOptions(BatchOptions, total=False):
    dedup: str | None
    dedup_for: Duration | None
    debounce: str | None
    debounce_max: Duration | None


class Terms(TypedDict, total=False):
    """How a message is to be stored. Times are in milliseconds."""

    delay: int
    at: int
    dedup: str
    keep: int
    debounce: str
    debounce_max: int
    expires_in: int
    expires_at: int
    backlog: str  # it waits outside the stream until it may start, in this partition or in ""


@dataclass(slots=True)  # made in a third of a named tuple's time
class Envelope:
    """`fields` are the entry's names and values in turn, and begin with the payload's."""

    fields: tuple[bytes, ...]
    terms: Terms

    @property
    def payload(self) -> bytes:
        return self.fields[1]

    @property
    def hints(self) -> bytes:
        return field_of(self.fields, HINTS_FIELD) or b""

    @property
    def size(self) -> int:
        return sum(map(len, self.fields))

    def with_fields(self, fields: tuple[bytes, ...]) -> "Envelope":
        return Envelope(self.fields + fields, self.terms) if fields else self


class Metadata(NamedTuple):
    """All of an envelope but its payload."""

    fields: tuple[bytes, ...]
    terms: Terms

    def around(self, payload: bytes, hints: bytes = b"") -> Envelope:
        if hints:
            return Envelope((DATA_FIELD, payload, HINTS_FIELD, hints, *self.fields), self.terms)
        return Envelope((DATA_FIELD, payload, *self.fields), self.terms)

    def keeping(self, keep_result: float | None) -> "Metadata":
        """For a task, whose message says how long its final state is kept."""
        fields = (KEEP_FIELD, b"%d" % to_millis(keep_result)) if keep_result else ()
        return Metadata(self.fields + fields, self.terms)


NO_METADATA = Metadata((), {})


def to_metadata(
    options: Mapping[str, Any], kind: type = EnqueueOptions, *, task: str | None = None
) -> Metadata:
    """Check the options of an enqueue. Each `task` has dedup and debounce keys of its own."""
    if not options:
        return NO_METADATA
    given = {name: value for name, value in known(options, kind).items() if value is not None}
    for option in "dedup", "debounce":
        if option in given:
            scope = f"{quote(task, safe='')}:" if task else ""
            given[option] = scope + _key(option, given[option])
    terms = _timing(given.get("delay"), given.get("at"))
    if "dedup" in given:
        terms["dedup"] = given["dedup"]
        terms["keep"] = to_millis(to_seconds(keep)) if (keep := given.get("dedup_for")) else 0
    elif "dedup_for" in given:
        raise ValueError("dedup_for= needs a dedup= key")
    if "debounce" in given:
        terms |= _debouncing(given, terms.get("delay", 0))
    elif "debounce_max" in given:
        raise ValueError("debounce_max= needs a debounce= key")
    if isinstance(expires := given.get("expires"), datetime):
        terms["expires_at"] = _moment("expires", expires)
    elif expires is not None:
        terms["expires_in"] = to_millis(to_seconds(expires))
    if backlog_fields := _backlog_fields(given):
        terms["backlog"] = plain(given.get("partition", ""))
    header_fields = _header_fields(given["headers"]) if "headers" in given else ()
    return Metadata(header_fields + backlog_fields, terms)


def field_of(fields: Sequence[bytes], name: bytes) -> bytes | None:
    return next((fields[at + 1] for at in range(0, len(fields), 2) if fields[at] == name), None)


def headers_in(fields: Sequence[bytes]) -> dict[str, str]:
    """Another language may have written them, so what is not text is left out."""
    try:
        found = json.loads(field_of(fields, HEADERS_FIELD) or b"{}")
        return {name: value for name, value in found.items() if isinstance(value, str)}
    except (ValueError, AttributeError, RecursionError):
        return {}


def _timing(delay: Duration | None, at: datetime | None) -> Terms:
    if at is None:
        millis = 0 if delay is None else to_millis(to_seconds(delay))
        return {"delay": millis} if millis else {}
    if delay is not None:
        raise ValueError("give delay= or at=, not both")
    return {"at": _moment("at", at)}


def _debouncing(given: Mapping[str, Any], delay: int) -> Terms:
    if "dedup" in given:
        raise ValueError("dedup= keeps the first message and debounce= the last: give only one")
    if "at" in given:
        raise ValueError("debounce= restarts a delay, and at= is a fixed time: give delay=")
    longest = delay * _DELAYS_IN_A_DEBOUNCE
    if "debounce_max" in given:
        longest = to_millis(to_seconds(given["debounce_max"]))
    if longest < delay:
        raise ValueError("debounce_max= must be at least delay=")
    return {"debounce": given["debounce"], "debounce_max": longest}


def _backlog_fields(given: Mapping[str, Any]) -> tuple[bytes, ...]:
    priority = given.get("priority", 0)
    if isinstance(priority, bool) or not (
        isinstance(priority, int) and abs(priority) <= _HIGHEST_PRIORITY
    ):
        raise ValueError("priority= takes a whole number from -100 to 100, where higher goes first")
    fields: tuple[bytes, ...] = (PRIORITY_FIELD, b"%d" % priority) if priority else ()
    if "partition" in given:
        fields += (PARTITION_FIELD, _key("partition", given["partition"]).encode())
    if "debounce" in given:
        fields += (DEBOUNCE_FIELD, given["debounce"].encode())
    return fields


def _moment(option: str, moment: object) -> int:
    if not isinstance(moment, datetime) or moment.utcoffset() is None:
        raise ValueError(f"{option}= needs a datetime with a time zone, such as datetime.now(UTC)")
    return to_millis(moment.timestamp())


def _key(option: str, key: object) -> str:
    if not (isinstance(key, str) and 0 < len(key.encode()) <= _LONGEST_KEY):
        raise ValueError(f"a {option} key must be text of 1 to {_LONGEST_KEY} bytes")
    return plain(key)


def _header_fields(headers: object) -> tuple[bytes, ...]:
    if not isinstance(headers, Mapping) or not all(
        isinstance(text, str) for pair in headers.items() for text in pair
    ):
        raise ValueError('headers= takes names and values of text, such as {"tenant": "7"}')
    if not headers:
        return ()
    encoded = json.dumps(dict(headers), ensure_ascii=False, separators=(",", ":")).encode()
    if len(headers) > _MOST_HEADERS or len(encoded) > _MOST_HEADER_BYTES:
        raise ValueError(
            f"headers= takes at most {_MOST_HEADERS} headers and {_MOST_HEADER_BYTES:,} bytes: "
            "put more than that in the message"
        )
    return HEADERS_FIELD, encoded
