"""What an operator can see of the limits of tasks, and of what they hold back."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from workers.broker.pooled import Pooled
from workers.broker.replies import text_of
from workers.broker.scripts import Script
from workers.core.units import Rate


class ReadLimits(Script[tuple[bytes, list[bytes]]], file="read_limits.lua"):
    """Returns each task's limits as JSON, and the keys of those that messages wait for."""


class ListHeld(Script[list[tuple[int, int, int]]], file="list_held.lua"):
    """Returns the counts of a `HeldBack` for each of these limits."""

    keys: Sequence[str]


class TaskLimit(NamedTuple):
    name: str | None  # of a `Limit` that tasks share
    max_running: int | None
    rate: Rate | None
    is_holding: bool  # messages wait for it


class HeldBack(NamedTuple):
    """`running` counts only under a `max_running`. More may wait, if the count `is_partial`."""

    key: str
    running: int
    waiting: int
    is_partial: bool


def read_limits(queue: Pooled) -> dict[str, list[TaskLimit]]:
    published, held = queue.run(ReadLimits())
    holding = set(map(text_of, held))
    return {
        task: [_limit_of(terms, holding) for terms in limits]
        for task, limits in json.loads(published).items()
    }


def held_back(queue: Pooled, keys: Sequence[str]) -> list[HeldBack]:
    rows = queue.run(ListHeld(keys=keys)) if keys else []
    return [
        HeldBack(key, running, waiting, bool(is_partial))
        for key, (running, waiting, is_partial) in zip(keys, rows, strict=True)
        if waiting
    ]


def _limit_of(terms: dict[str, Any], holding: set[str]) -> TaskLimit:
    kind, _, name = terms["key"].partition(":")
    rate = Rate(terms["rate"]["starts"], terms["per"]) if "per" in terms else None
    shared = name if kind == "limit" else None
    return TaskLimit(shared, terms.get("places"), rate, terms["key"] in holding)
