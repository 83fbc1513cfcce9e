"""What the lists of a queue share: its live messages, its dead letters and those that are kept."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Generic, Literal, NamedTuple, TypeAlias, TypeVar

from workers.broker.pooled import Pooled
from workers.broker.replies import text_of
from workers.broker.scripts import Script, unpack

T = TypeVar("T")
Outcome: TypeAlias = Literal[
    "done",
    "stopping",  # it is cancelled, and its handler has yet to return
    "cancelled",  # it was so already
    "running",
    "ready",  # it needs no `run`
    "changed",  # it no longer has its stamp
    "successor",  # it cannot start before a running message with its debounce key has ended
    "call",  # of an `on_end`, which is still owed
    "dropped",  # a newer message with this dead letter's debounce key runs in its place
    "gone",
]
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


class Membership(NamedTuple):
    """A member `is_needed` if its join can still succeed, and so would fail without it."""

    id: str
    role: Literal["member", "callback"]
    is_needed: bool = False
    survives_parking: bool = True


def details_in(packed: bytes) -> dict[str, Any]:
    """The attributes that `inspection.row_of` has packed."""
    found = _as_text(unpack(packed))
    fields = sorted(dict(found["fields"]).items())
    found["fields"] = {text_of(name): text_of(value) for name, value in fields}
    if "steps" in found:
        found["steps"] = sorted(map(text_of, found["steps"]), key=_by_number)
    if "join" in found:
        found["join"] = Membership(**_as_text({k.decode(): v for k, v in found["join"].items()}))
    return found


def _as_text(table: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: text_of(each) if isinstance(each, bytes) else each for name, each in table.items()
    }


def _by_number(name: str) -> str:
    """Puts part-2 before part-10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name)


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
