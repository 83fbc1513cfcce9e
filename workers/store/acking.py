"""The arguments of the script that acknowledges a batch with what is stored beside it."""

from collections.abc import Sequence
from typing import Protocol

from pydantic_core import to_json

from workers.store.packing import Outgoing

# What one message may add to a batch. This keeps the script short, and within the 3,999
# arguments that some hosts allow.
ACKS_PER_SCRIPT = 250
MOST_BYTES = 4096
MOST_FIELDS = 14


class Ack(Protocol):
    """What a message does not have is empty or 0. Its follow-ups have no terms."""

    entry: bytes
    count: int
    own_id: str
    dedup: str
    keep_for: int
    result: bytes
    follow_ups: Sequence[Outgoing]

    @property
    def task(self) -> str | None: ...


def in_columns(acks: Sequence[Ack]) -> list[bytes]:
    """A list of each thing costs both sides far less than a record for each message."""
    columns: dict[str, object] = {"entries": [each.entry for each in acks]}
    data: list[bytes] = []
    if max(counts := [each.count for each in acks]) > 1:
        columns["counts"] = counts
    if any(ids := [each.own_id for each in acks]):
        columns["ids"] = ids
    if any(dedups := [each.dedup for each in acks]):
        columns["dedups"] = dedups
    if any(each.keep_for for each in acks):
        # Each task with how long it keeps a result, and each message's place in that list.
        keeps: dict[tuple[str | None, int], int] = {}
        kinds = [keeps.setdefault((each.task, each.keep_for), len(keeps) + 1) for each in acks]
        columns |= {"keeps": list(keeps), "kinds": kinds}
        data += [each.result for each in acks]
    follow_ups: list[int | str] = []
    if any(of_each := [each.follow_ups for each in acks]):
        for place, messages in enumerate(of_each, 1):
            for message in messages:
                follow_ups += place, message.keys.stream, len(message.envelope.fields)
                data += message.envelope.fields
    return [to_json({**columns, "follow_ups": follow_ups}), *data]
