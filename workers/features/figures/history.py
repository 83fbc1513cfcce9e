"""Reads a queue's figures."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from workers.broker.pooled import Pooled
from workers.broker.replies import pairs, text_of
from workers.broker.scripts import Script
from workers.core.units import to_millis
from workers.features.figures.figures import Figures, unpack

LONGEST_SPAN = 7 * 86400


class Read(Script[tuple[int, int, int, int, list[Any], list[Any]]], file="read.lua"):
    """Some of the periods that cover the `span` up to `now`, from the `first` if it is given.

    Returns `now`, the periods' length, the start of the first and of the next to read, each
    period's start with its hash, and each open tally with its period's start.
    """

    span: int
    now: int | None
    first: int | None


class History(NamedTuple):
    """Each task's figures by the start of their period. Times are seconds on Redis's clock."""

    since: float
    until: float
    step: float
    by_task: dict[str, dict[float, Figures]]


def read_history(queue: Pooled, span: float) -> History:
    """The last `span` seconds, and the rest of the period in which they begin."""
    by_task = defaultdict[str, dict[float, Figures]](dict)
    millis = to_millis(span)
    now, step, since, first, *found = queue.run(Read(span=millis, now=None, first=None))
    while True:
        for start, task, row in _rows_in(*found):
            by_task[task].setdefault(start / 1000, Figures()).add(Figures.of_row(row))
        if first > now:
            return History(since / 1000, now / 1000, step / 1000, dict(by_task))
        _, _, _, first, *found = queue.run(Read(span=millis, now=now, first=first))


def _rows_in(periods: list[Any], tallies: list[Any]) -> Iterator[tuple[int, str, list[Any]]]:
    for start, flat in periods:
        yield from ((start, text_of(task), unpack(row)) for task, row in pairs(flat))
    for start, packed in tallies:
        yield from ((start, task, row) for task, row in unpack(packed).items())
