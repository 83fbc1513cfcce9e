"""What the two lists of a queue share: its live messages and its dead letters."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Generic, Literal, NamedTuple, TypeAlias, TypeVar

from workers.broker.pooled import Pooled
from workers.broker.scripts import Script

T = TypeVar("T")
# What became of one message in an order. It has `changed` if it failed anew since it was read,
# and is a `successor` if it cannot start before a running message with its debounce key has ended.
# A dead letter is `dropped` if a newer message with its debounce key runs in its place.
Outcome: TypeAlias = Literal["done", "running", "changed", "successor", "call", "dropped", "gone"]
# Ids, each with the stamp that it was read with, or None to take it as it is now.
Selection: TypeAlias = Mapping[str, str | None]
# How many ids a script got through, and its rows.
Through: TypeAlias = tuple[int, list[Any]]
# A script's rows, how many messages it looked at, and the next cursor unless none is left.
Scanned: TypeAlias = tuple[list[Any], int, list[bytes] | None]

_IDS_PER_CALL = 100


class Step(NamedTuple, Generic[T]):
    """What one short script found. A scan goes on from `cursor`, and has ended if that is None."""

    found: list[T]
    examined: int
    cursor: Any


def in_steps(
    queue: Pooled, ids: Sequence[str], script_for: Callable[[Sequence[str]], Script[Through]]
) -> Iterator[Any]:
    """The rows of a script that goes through ids, in as many calls as that takes."""
    done = 0
    while done < len(ids):
        got_through, rows = queue.run(script_for(ids[done : done + _IDS_PER_CALL]))
        done += got_through
        yield from rows


def stamps_of(ids: Sequence[str], selection: Selection) -> Selection:
    return {each: selection[each] or None for each in ids}
