"""What an operator can see of a queue's partitions, and do to them."""

from typing import Any, NamedTuple
from urllib.parse import unquote_to_bytes

from workers.broker.inspect.listing import Step
from workers.broker.pooled import Pooled
from workers.broker.replies import text_of
from workers.broker.scripts import Script
from workers.core.units import to_millis


class ListPartitions(
    Script[tuple[list[tuple[bytes, int]], bytes | None]], file="list_partitions.lua"
):
    """Returns the next partitions' escaped names and lengths, and the last unless none is left."""

    after: bytes


class ListHeads(Script[tuple[list[list[Any]], bytes | None]], file="list_heads.lua"):
    """Returns the `most` next heads, oldest first, and where to go on from unless none is left.

    One that runs is listed only after the `least` time.
    """

    start: bytes
    least: int
    most: int


class Head(NamedTuple):
    """What holds up an ordered partition. It runs, unless it is `due_in` so many seconds."""

    partition: str
    id: str
    behind: int
    held_for: float
    due_in: float
    failures: int


class Flatten(Script[list[Any]], file="flatten.lua"):
    """Move some of what only a poll can reach into the stream, and at last drop the indexes.

    Returns how many messages it moved, whether any work is left, and any `cursor` to go on from.
    """

    cursor: bytes | None


def scan_partitions(queue: Pooled, cursor: bytes | None) -> Step[tuple[str, int]]:
    """The name and the backlog of each partition that has one."""
    rows, cursor = queue.run(ListPartitions(after=cursor or b""))
    found = [(_name_in(name), length) for name, length in rows]
    return Step(found, len(rows), cursor)


def scan_heads(queue: Pooled, cursor: bytes | None, least: float, most: int) -> Step[Head]:
    """The heads with messages behind them, which wait for a retry or have run the `least` time."""
    rows, cursor = queue.run(ListHeads(start=cursor or b"-", least=to_millis(least), most=most))
    found = [
        Head(_name_in(name), text_of(head), behind, held_for / 1000, due_in / 1000, failures)
        for name, head, behind, held_for, due_in, failures in rows
    ]
    return Step(found, len(rows), cursor)


def flatten(queue: Pooled) -> int:
    """The repair for a backlog that has lost an index. Returns how many messages it moved."""
    total, has_more, cursor = 0, 1, None
    while has_more:
        moved, has_more, *rest = queue.run(Flatten(cursor=cursor))
        cursor = rest[0] if rest else None
        total += moved
    return total


def _name_in(escaped: bytes) -> str:
    return text_of(unquote_to_bytes(escaped))
