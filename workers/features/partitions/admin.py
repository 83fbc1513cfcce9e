"""What an operator can see of a queue's partitions, and do to them."""

from typing import Any
from urllib.parse import unquote_to_bytes

from workers.broker.inspect.listing import Step
from workers.broker.pooled import Pooled
from workers.broker.replies import text_of
from workers.broker.scripts import Script


class ListPartitions(
    Script[tuple[list[tuple[bytes, int]], bytes | None]], file="list_partitions.lua"
):
    """Returns the next partitions' escaped names and lengths, and the last unless none is left."""

    after: bytes


class Flatten(Script[list[Any]], file="flatten.lua"):
    """Move some of what only a poll can reach into the stream, and at last drop the indexes.

    Returns how many messages it moved, whether any work is left, and any `cursor` to go on from.
    """

    cursor: bytes | None


def scan_partitions(queue: Pooled, cursor: bytes | None) -> Step[tuple[str, int]]:
    """The name and the backlog of each partition that has one."""
    rows, cursor = queue.run(ListPartitions(after=cursor or b""))
    found = [(text_of(unquote_to_bytes(name)), length) for name, length in rows]
    return Step(found, len(rows), cursor)


def flatten(queue: Pooled) -> int:
    """The repair for a backlog that has lost an index. Returns how many messages it moved."""
    total, has_more, cursor = 0, 1, None
    while has_more:
        moved, has_more, *rest = queue.run(Flatten(cursor=cursor))
        cursor = rest[0] if rest else None
        total += moved
    return total
