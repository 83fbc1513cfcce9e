"""The options of `enqueue` that deduplicate."""

from collections.abc import Mapping
from typing import Any, TypedDict

from workers.broker.enqueue.options import checked_key, millis_of
from workers.core.envelope import Metadata
from workers.core.units import Duration

DEDUP_FIELD = b"wq1.dedup"


class DedupOptions(TypedDict, total=False):
    dedup: str | None
    dedup_for: Duration | None


def metadata(given: Mapping[str, Any], task: str | None) -> Metadata:
    if "dedup" not in given:
        raise ValueError("dedup_for= needs a dedup= key")
    key, keep = checked_key("dedup", given["dedup"], task), given.get("dedup_for")
    return Metadata((), {"dedup": key, "keep": millis_of(keep) if keep else 0})
