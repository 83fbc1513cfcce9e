"""Searches a list in short steps, and keeps what it found, so that an order reaches only that."""

import sqlite3
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from supervisor.reports.contents import Item, payload_text
from supervisor.reports.lists import Filter, Lister, trouble_of
from supervisor.reports.stakes import Stakes
from workers.broker.inspect.listing import Outcome, Selection
from workers.core.text import shorten

_MOST_CAUSES = 1000
_LONGEST_SAMPLE = 200
_PER_ORDER = 500


class Causes:
    """Counts by cause. A reason may hold an id, so causes past a bound are counted as `others`."""

    def __init__(self) -> None:
        self.others = 0
        self._counts = Counter[str]()
        self._samples: dict[str, dict[str, str]] = {}

    def __len__(self) -> int:
        return len(self._counts)

    def add(self, item: Item) -> None:
        if item.cause not in self._samples:
            if len(self._samples) == _MOST_CAUSES:
                self.others += 1
                return
            data = shorten(payload_text(item), _LONGEST_SAMPLE)
            self._samples[item.cause] = {"id": item.id, "error": trouble_of(item), "data": data}
        self._counts[item.cause] += 1

    def commonest(self, limit: int | None = None) -> list[dict[str, Any]]:
        return [
            {"cause": cause, "count": count, "sample": self._samples[cause]}
            for cause, count in self._counts.most_common(limit)
        ]


def matching(
    lister: Lister, wanted: Filter, on_step: Callable[[int], None] | None, *, whole: bool
) -> Iterator[Item]:
    """All that match, as they are found. `on_step` is told how many were looked at so far."""
    cursor, examined = None, 0
    while True:
        found, count, cursor = lister.step(cursor, wanted, whole=whole)
        yield from filter(wanted.admits, found)
        if cursor is None:
            return
        examined += count
        if on_step:
            on_step(examined)


class Search:
    """The ids and stamps of all that match, in order. For one thread at a time.

    They go to a temporary database, which spills to disk, so that memory does not grow with them.
    `causes` ignores the filter's own cause, so that the others can still be offered.
    """

    def __init__(self, lister: Lister, wanted: Filter) -> None:
        self.lister = lister
        self.causes = Causes()
        self.stakes = Stakes()
        self.examined = self.total = 0
        self.is_complete = False
        self._wanted = wanted
        self._cursor = None
        self._found = sqlite3.connect("", check_same_thread=False)
        self._found.execute("CREATE TABLE found (id TEXT, stamp TEXT)")
        weakref.finalize(self, self._found.close)

    def advance(self) -> None:
        """Take one step. After an error it can be taken again."""
        found, examined, cursor = self.lister.step(self._cursor, self._wanted, whole=False)
        rows = []
        for item in filter(self._wanted.admits_any_cause, found):
            if item.cause:
                self.causes.add(item)
            if self._wanted.cause in (None, item.cause):
                rows.append((item.id, item.stamp))
                self.stakes.add(item)
        self._found.executemany("INSERT INTO found VALUES (?, ?)", rows)
        self.total += len(rows)
        self.examined += examined
        self._cursor, self.is_complete = cursor, cursor is None

    def selection(self, start: int, stop: int) -> Selection:
        query = "SELECT id, stamp FROM found WHERE rowid > ? AND rowid <= ? ORDER BY rowid"
        return dict(self._found.execute(query, (start, stop)))

    def act(self, action: str, start: int, stop: int) -> Iterator[tuple[str, Outcome]]:
        """An order counts from the oldest, however the list is shown, to keep partitions' order."""
        for at in range(start, stop, _PER_ORDER):
            first, last = at, min(stop, at + _PER_ORDER)
            if self.lister.IS_NEWEST_FIRST:
                first, last = self.total - last, self.total - first
            yield from self.lister.act(action, self.selection(first, last))
