"""A worker's part of the record that outlives a message. records.lua adds the rest."""

from pydantic_core import to_json

_PREVIEW_BYTES = 256


def summary_of(entry: bytes, arrival: bytes | None, payload: bytes, ran_for: float | None) -> bytes:
    """When it was queued, how long it ran, and its payload's size and start, as items of a list.

    It is written here since Redis has one core for all workers. `arrival` is in microseconds.
    """
    queued_at = arrival[:-3] if arrival else entry.partition(b"-")[0]
    millis = b"false" if ran_for is None else b"%d" % (ran_for * 1000)
    preview = to_json(payload[:_PREVIEW_BYTES].decode(errors="ignore"))  # in whole characters
    return b"%s,%s,%d,%s" % (queued_at, millis, len(payload), preview)
