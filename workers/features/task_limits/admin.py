"""What an operator can see of the limits that hold tasks back."""

from collections.abc import Sequence
from typing import NamedTuple

from workers.broker.pooled import Pooled
from workers.broker.scripts import Script


class ListHeld(Script[list[tuple[int, int, int]]], file="list_held.lua"):
    """Returns the counts of a `HeldBack` for each of these limits."""

    keys: Sequence[str]


class HeldBack(NamedTuple):
    """`running` counts only under a `max_running`. More may wait, if the count `is_partial`."""

    key: str
    running: int
    waiting: int
    is_partial: bool


def held_back(queue: Pooled, keys: Sequence[str]) -> list[HeldBack]:
    rows = queue.run(ListHeld(keys=keys)) if keys else []
    return [
        HeldBack(key, running, waiting, bool(is_partial))
        for key, (running, waiting, is_partial) in zip(keys, rows, strict=True)
        if waiting
    ]
