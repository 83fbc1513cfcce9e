"""The options of `enqueue` that deduplicate."""

from collections.abc import Mapping
from typing import Any, TypedDict

from workers.broker.enqueue.options import checked_key, millis_of
from workers.core.envelope import Metadata
from workers.core.units import Duration

DEDUP_FIELD = b"wq1.dedup"


class DedupOptions(TypedDict, total=False):
    dedup: str | None
    """While a message with this key is live, store no other, and return that one's id.

    A key has up to 1,024 bytes, and belongs to one queue or one task. It is freed when the message
    is acknowledged, parked or expired, and at once by a cancel. A dead letter that is sent back
    neither takes its key again nor is dropped for it.
    """
    dedup_for: Duration | None
    """Keep the `dedup` key for this long after the message is acknowledged or parked.

    This makes it safe to repeat an enqueue whose reply was lost. If a plain consumer acknowledges
    the message, the time counts from when it was last seen.
    """


def metadata(given: Mapping[str, Any], task: str | None) -> Metadata:
    if "dedup" not in given:
        raise ValueError("dedup_for= needs a dedup= key")
    key, keep = checked_key("dedup", given["dedup"], task), given.get("dedup_for")
    return Metadata((), {"dedup": key, "keep": millis_of(keep) if keep else 0})
