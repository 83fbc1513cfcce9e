"""Finds the partitions that need a look: those that one message holds up, and the longest."""

import heapq
from typing import Any

from supervisor.reports.lists import trouble_of
from supervisor.reports.states import Fields, roughly
from workers.broker.inspect.admin import Admin
from workers.broker.inspect.roster import Roster
from workers.core.text import counted
from workers.features.partitions.admin import Head, scan_heads, scan_partitions

_MOST_HELD_UP = 1000
_HEADS_IN_STATUS, _HEADS_IN_A_STEP = 5, 200
# A head that has run no longer is just taking its turn, unless it is known to be stuck.
_LONG_RUN = 15


def oldest_heads(admin: Admin, roster: Roster) -> list[Fields]:
    """Some of the messages that hold up ordered partitions, each with `why`."""
    heads = scan_heads(admin, None, _least_run(roster), _HEADS_IN_STATUS).found
    errors = _errors_of(admin, heads)
    return [head._asdict() | {"why": _why(head, roster, errors.get(head.id))} for head in heads]


def _least_run(roster: Roster) -> float:
    return min([_LONG_RUN, *(lease.quiet_for for lease in roster.stuck)]) * 0.9


def _errors_of(admin: Admin, heads: list[Head]) -> dict[str, str]:
    waiting = admin.messages([head.id for head in heads if head.due_in], whole=False)
    return {message.id: trouble_of(message) for message in waiting if message.state == "failing"}


def _why(head: Head, roster: Roster, error: str | None) -> str:
    if error:
        failed = f"has failed {counted(head.failures, 'time')}" if head.failures else "is invalid"
        return f"{failed} and is tried again in {roughly(head.due_in)} ({error})"
    if head.due_in:
        return f"was put off by its handler, and is due in {roughly(head.due_in)}"
    for lease in roster.stuck:
        if lease.id == head.id:
            return f"runs, and has shown no progress for {roughly(lease.quiet_for)}"
    return f"runs, and has been the head for {roughly(head.held_for)}"


class Survey:
    """Goes through the failing messages, the heads and then the partitions, in short steps."""

    def __init__(self, admin: Admin, limit: int | None) -> None:
        self.examined = self.total = 0
        self.is_complete = False
        self._admin = admin
        self._limit = limit
        self._step = self._step_through_failing
        self._cursor: Any = None
        self._held_up: dict[str, Fields] = {}
        self._longest: list[tuple[int, str]] = []

    def advance(self) -> None:
        self._step()

    def rows(self) -> list[Fields]:
        """`head` holds up an ordered partition, or else is its oldest failing message."""
        others = [_row(name, backlog) for backlog, name in self._longest]
        rows = [*self._held_up.values(), *others]
        rows.sort(key=lambda row: (not row["head"], -row["backlog"], row["partition"]))
        return rows[: self._limit]

    def _step_through_failing(self) -> None:
        found, examined, self._cursor = self._admin.scan_messages(
            self._cursor, "failing", whole=False
        )
        self.examined += examined
        for message in found:
            if message.partition and message.partition not in self._held_up:
                error = trouble_of(message)
                self._note(message.partition, message.id, message.failures, error, error)
        if self._cursor is None:
            self._step = self._step_through_heads

    def _step_through_heads(self) -> None:
        roster = self._admin.roster()
        least = _least_run(roster)
        found, examined, self._cursor = scan_heads(
            self._admin, self._cursor, least, _HEADS_IN_A_STEP
        )
        self.examined += examined
        errors = _errors_of(self._admin, found)
        for head in found:
            error = errors.get(head.id, "")
            why = f"It {_why(head, roster, error)}"
            self._note(head.partition, head.id, head.failures, error, why)
        if self._cursor is None:
            self._step = self._step_through_partitions

    def _note(self, partition: str, head: str, failures: int, error: str, why: str) -> None:
        if partition in self._held_up or len(self._held_up) < _MOST_HELD_UP:
            self.total += partition not in self._held_up
            facts = {"id": head, "failures": failures, "error": error, "why": why}
            self._held_up[partition] = _row(partition, 0, facts)

    def _step_through_partitions(self) -> None:
        found, examined, self._cursor = scan_partitions(self._admin, self._cursor)
        self.examined += examined
        for name, backlog in found:
            if name in self._held_up:
                self._held_up[name]["backlog"] = backlog
            else:
                self._longest.append((backlog, name))
                self.total += 1
        if self._limit:
            self._longest = heapq.nlargest(self._limit, self._longest)
        self.is_complete = self._cursor is None


def _row(name: str, backlog: int, head: Fields | None = None) -> Fields:
    return {"partition": name, "backlog": backlog, "head": head}
