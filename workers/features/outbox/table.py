"""The outbox's SQL, which PostgreSQL, MySQL and SQLite all take.

No statement holds a lock beyond its own end, so a sender that hangs holds up nobody.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from workers.core.errors import ConfigurationError, WorkqueueError
from workers.core.text import shorten
from workers.features.outbox.rows import SEVERAL_LANES, now
from workers.telemetry.logs import escape

T = TypeVar("T")

NAME = "workqueue_outbox"
_LONGEST_ERROR = 500
_LACKS = ("does not exist", "doesn't exist", "no such table")


class DatabaseError(WorkqueueError):
    """The outbox's database could not be reached, or refused a statement."""


class Statements(Protocol):
    """One connection. It commits each statement, in which `:name` stands for a value or a list."""

    def select(self, sql: str, /, **values: object) -> Sequence[Sequence[Any]]: ...
    def change(self, sql: str, /, **values: object) -> int: ...


class Database(Protocol):
    """Where an app keeps an outbox."""

    def visit(self, work: Callable[["Table"], T], /) -> T | None:
        """Do it on a connection of its own. Returns None if that database keeps no outbox."""


declared: dict[str, Database] = {}  # by a name that has no password in it


class Head(NamedTuple):
    """All that is read of a row before it is known to be sent now."""

    id: int
    token: str
    lane: int | None
    size: int


class Backlog(NamedTuple):
    """The rows that wait for one queue. `error` is that of one which was `refused`."""

    queue: str
    rows: int
    oldest_age: float
    last_id: int
    refused: int
    error: str | None


class Table:
    def __init__(self, statements: Statements, quoted_name: str, *, is_mysql: bool) -> None:
        self._select, self._change = statements.select, statements.change
        self._name = quoted_name
        self._heads = f"SELECT id, token, lane, LENGTH(body) FROM {quoted_name}"
        # InnoDB would scan a small table, and wait for the rows of every open transaction.
        self._by_id = f"{quoted_name} FORCE INDEX (PRIMARY)" if is_mysql else quoted_name
        self._delete = f"DELETE {quoted_name if is_mysql else ''} FROM {self._by_id}"

    def backlogs(self) -> list[Backlog]:
        found = self._select(
            "SELECT queue, COUNT(*), MIN(created_at), MAX(id), COUNT(error), MAX(error) "
            f"FROM {self._name} GROUP BY queue"
        )
        return [
            Backlog(queue, rows, max(0, now() - oldest) / 1000, *rest)
            for queue, rows, oldest, *rest in found
        ]

    def page(
        self, after: int, through: int, most: int, queues: Collection[str], lanes: Collection[int]
    ) -> list[Head]:
        """In order, without the rows that concern only these `queues` and `lanes`."""
        conditions = ["id > :after", "id <= :through"]
        values: dict[str, object] = {"after": after, "through": through}
        if queues:
            conditions.append(f"(queue NOT IN :queues OR lane = {SEVERAL_LANES})")
            values["queues"] = list(queues)
        if lanes:
            conditions.append("(lane IS NULL OR lane NOT IN :lanes)")
            values["lanes"] = list(lanes)
        sql = f"{self._heads} WHERE {' AND '.join(conditions)} ORDER BY id LIMIT {most}"
        return [Head(*each) for each in self._select(sql, **values)]

    def in_lanes(self, lanes: Collection[int], through: int, most: int) -> list[Head]:
        """In no order, since sorting would read a whole backlog."""
        condition, values = "lane IS NOT NULL", {}
        if SEVERAL_LANES not in lanes:
            condition, values = "lane IN :lanes", {"lanes": [*lanes, SEVERAL_LANES]}
        sql = f"{self._heads} WHERE {condition} AND id <= :through LIMIT {most}"
        return [Head(*each) for each in self._select(sql, through=through, **values)]

    def read(self, tokens: Sequence[str]) -> dict[str, tuple[int, bytes]]:
        """When each of those that are there was written, and its body."""
        sql = f"SELECT token, created_at, body FROM {self._name} WHERE token IN :tokens"
        found = self._select(sql, tokens=list(tokens))
        return {token: (created_at, bytes(body)) for token, created_at, body in found}

    def delete(self, heads: Sequence[Head]) -> int:
        """By token too, since a database may use an id again after a failover."""
        ids, tokens = [each.id for each in heads], [each.token for each in heads]
        sql = f"{self._delete} WHERE id IN :ids AND token IN :tokens"
        return self._change(sql, ids=ids, tokens=tokens)

    def note_refusal(self, heads: Sequence[Head], error: str) -> None:
        self._change(
            f"UPDATE {self._by_id} SET error = :error "
            "WHERE id IN :ids AND (error IS NULL OR error <> :error)",
            ids=[each.id for each in heads],
            error=shorten(escape(error), _LONGEST_ERROR),
        )

    def check_writable(self) -> None:
        """A standby may still show a row that was sent and deleted long ago."""
        self._change(f"{self._delete} WHERE id = 0")


def text_of_failure(error: Exception) -> str:
    """Of a visit, in which the app's own code runs as it connects."""
    return str(error) if isinstance(error, WorkqueueError) else repr(error)


def explained(error: BaseException, table: str, fix: str) -> WorkqueueError:
    """For a driver's error. Only its first line is kept, since the others may quote a row."""
    text = str(error).strip().partition("\n")[0]
    if table in text and any(words in text for words in _LACKS):
        return ConfigurationError(f"the database has no table {table} for the outbox: {fix}")
    return DatabaseError(f"{type(error).__name__}: {shorten(text, _LONGEST_ERROR)}")
