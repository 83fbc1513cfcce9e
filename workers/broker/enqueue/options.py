"""The options of `enqueue` that the queue itself knows: when a message runs, and its headers."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, TypedDict
from urllib.parse import quote

from workers.core.envelope import HEADERS_FIELD, Metadata, field_of
from workers.core.text import plain
from workers.core.units import Duration, to_millis, to_seconds

_LONGEST_KEY = 1024
_MOST_HEADERS, _MOST_HEADER_BYTES = 32, 8192


class MessageOptions(TypedDict, total=False):
    delay: Duration | None
    """Run no sooner than this long from now, by Redis's clock.

    The message waits outside the stream, so `length()` does not count it. When it is due it joins
    the end of the queue, under the same id.
    """
    at: datetime | None
    """Run no sooner than this moment, which needs a time zone. It excludes `delay`.

    A moment in the past means now.
    """
    expires: Duration | datetime | None
    """Drop the message if it has not started by then. A duration counts from when it is due.

    A run that has begun is not interrupted, and one that a deploy or a crash cut short goes on,
    however late. A failed run is not retried after the expiry, and no retry waits past it.

    The message counts as ready or delayed until a worker comes to it, though its dedup key is free
    at once. It is then logged and counted as `expired`, and does not become a dead letter. `dead
    retry` clears an expiry.
    """
    headers: Mapping[str, str] | None
    """Short texts beside the message, for `lease.headers`. At most 32, of 8 KiB in all.

    They stay with it through retries and the dead letters. Follow-ups do not inherit them.
    """


def metadata(given: Mapping[str, Any], task: str | None) -> Metadata:
    terms = {}
    if "at" in given:
        if "delay" in given:
            raise ValueError("give delay= or at=, not both")
        terms["at"] = _moment("at", given["at"])
    elif delay := millis_of(given.get("delay", 0)):
        terms["delay"] = delay
    if isinstance(expires := given.get("expires"), datetime):
        terms["expires_at"] = _moment("expires", expires)
    elif expires is not None:
        terms["expires_in"] = millis_of(expires)
    return Metadata(_header_fields(given["headers"]) if "headers" in given else (), terms)


def millis_of(duration: Duration) -> int:
    return to_millis(to_seconds(duration))


def checked_key(option: str, key: object, task: str | None = None) -> str:
    """Text by which an option groups messages. Each `task` has keys of its own."""
    if not (isinstance(key, str) and 0 < len(_encoded(option, key)) <= _LONGEST_KEY):
        raise ValueError(f"a {option} key must be text of 1 to {_LONGEST_KEY} bytes")
    return f"{quote(task, safe='')}:{plain(key)}" if task else plain(key)


def headers_in(fields: Sequence[bytes]) -> dict[str, str]:
    """Another language may have written them, so what is not text is left out."""
    try:
        found = json.loads(field_of(fields, HEADERS_FIELD) or b"{}")
        return {name: value for name, value in found.items() if isinstance(value, str)}
    except (ValueError, AttributeError, RecursionError):
        return {}


def _encoded(option: str, text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise ValueError(f"{option}= has a lone surrogate, which is not text: remove it") from None


def _moment(option: str, moment: object) -> int:
    if not isinstance(moment, datetime) or moment.utcoffset() is None:
        raise ValueError(f"{option}= needs a datetime with a time zone, such as datetime.now(UTC)")
    return to_millis(moment.timestamp())


def _header_fields(headers: object) -> tuple[bytes, ...]:
    if not isinstance(headers, Mapping) or not all(
        isinstance(text, str) for pair in headers.items() for text in pair
    ):
        raise ValueError('headers= takes names and values of text, such as {"tenant": "7"}')
    if not headers:
        return ()
    encoded = _encoded(
        "headers", json.dumps(dict(headers), ensure_ascii=False, separators=(",", ":"))
    )
    if len(headers) > _MOST_HEADERS or len(encoded) > _MOST_HEADER_BYTES:
        raise ValueError(
            f"headers= takes at most {_MOST_HEADERS} headers and {_MOST_HEADER_BYTES:,} bytes: "
            "put more than that in the message"
        )
    return HEADERS_FIELD, encoded
