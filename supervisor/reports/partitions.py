"""Finds the partitions that need a look: those with a failing message, and the longest."""

import heapq
from typing import Any

from supervisor.reports.lists import trouble_of
from supervisor.reports.states import Fields
from workers.broker.inspect.admin import Admin
from workers.features.partitions.admin import scan_partitions

_MOST_FAILING = 1000


class Survey:
    """Goes through the failing messages and then the partitions, in short steps."""

    def __init__(self, admin: Admin, limit: int | None) -> None:
        self.examined = self.total = 0
        self.is_complete = False
        self._admin = admin
        self._limit = limit
        self._step = self._step_through_failing
        self._cursor: Any = None
        self._failing: dict[str, Fields] = {}
        self._longest: list[tuple[int, str]] = []

    def advance(self) -> None:
        self._step()

    def rows(self) -> list[Fields]:
        """`head` is the oldest failing message. In an ordered partition it holds up the rest."""
        others = [_row(name, backlog) for backlog, name in self._longest]
        rows = [*self._failing.values(), *others]
        rows.sort(key=lambda row: (not row["head"], -row["backlog"], row["partition"]))
        return rows[: self._limit]

    def _step_through_failing(self) -> None:
        found, examined, self._cursor = self._admin.scan_messages(
            self._cursor, "failing", whole=False
        )
        self.examined += examined
        for message in found:
            name = message.partition
            if name and name not in self._failing and len(self._failing) < _MOST_FAILING:
                head = {
                    "id": message.id,
                    "failures": message.failures,
                    "error": trouble_of(message),
                }
                self._failing[name] = _row(name, 0, head)
                self.total += 1
        if self._cursor is None:
            self._step = self._step_through_partitions

    def _step_through_partitions(self) -> None:
        found, examined, self._cursor = scan_partitions(self._admin, self._cursor)
        self.examined += examined
        for name, backlog in found:
            if name in self._failing:
                self._failing[name]["backlog"] = backlog
            else:
                self._longest.append((backlog, name))
                self.total += 1
        if self._limit:
            self._longest = heapq.nlargest(self._limit, self._longest)
        self.is_complete = self._cursor is None


def _row(name: str, backlog: int, head: Fields | None = None) -> Fields:
    return {"partition": name, "backlog": backlog, "head": head}
