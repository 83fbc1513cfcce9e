"""What the two lists of a queue share: its live messages and its dead letters."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Generic, Literal, NamedTuple, TypeAlias, TypeVar

from workers.broker.pooled import Pooled

T = TypeVar("T")
# What became of one message in an order. It has `changed` if it failed anew since it was read,
# and is a `successor` if it cannot start before a running message with its debounce key has ended.
# A dead letter is `dropped` if a newer message with its debounce key runs in its place.
Outcome: TypeAlias = Literal["done", "running", "changed", "successor", "dropped", "gone"]
# Ids, each with the stamp that it was read with, or None to take it as it is now.
Selection: TypeAlias = Mapping[str, str | None]

_IDS_PER_CALL = 100


class Step(NamedTuple, Generic[T]):
    """What one short script found. A scan goes on from `cursor`, and has ended if that is None."""

    found: list[T]
    examined: int
    cursor: Any


class Listing(Pooled):
    def _in_steps(
        self, script: str, ids: Sequence[str], stamps: Selection | None = None, **named: object
    ) -> Iterator[Any]:
        done = 0
        while done < len(ids):
            some = ids[done : done + _IDS_PER_CALL]
            own = stamps and {each: stamps[each] for each in some if stamps[each]}
            got_through, results = self.run(script, ids=some, stamps=own, **named)
            done += got_through
            yield from results
