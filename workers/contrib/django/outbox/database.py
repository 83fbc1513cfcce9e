"""Runs the outbox's statements on one of Django's connections."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any, TypeVar

from django import db

from workers.core.errors import WorkqueueError
from workers.features.outbox.table import NAME, Table, explained

T = TypeVar("T")


class Database:
    def __init__(self, alias: str) -> None:
        self._alias = alias

    def visit(self, work: Callable[[Table], T]) -> T | None:
        connection = db.connections.create_connection(self._alias)
        connection.settings_dict = connection.settings_dict | {"AUTOCOMMIT": True}
        connection.make_debug_cursor = connection.make_cursor  # DEBUG would keep each statement
        if connection.vendor == "sqlite" and connection.is_in_memory_db():
            return None
        with closing(connection), _explaining(connection):
            connection.ensure_connection()
            is_used = self._alias == db.DEFAULT_DB_ALIAS or _has_a_writable_table(connection)
            return work(table_on(connection)) if is_used else None


def name_of(alias: str) -> str:
    return f"the database {alias!r}"


def fix_for(alias: str) -> str:
    flag = "" if alias == db.DEFAULT_DB_ALIAS else f" --database {alias}"
    return f"run `manage.py migrate{flag}`"


def table_on(connection: Any) -> Table:
    name = connection.ops.quote_name(NAME)
    return Table(_Statements(connection), name, is_mysql=connection.vendor == "mysql")


def _has_a_writable_table(connection: Any) -> bool:
    """A further alias is often a read-only replica, or a database that is never migrated."""
    if connection.vendor == "postgresql":  # which would log each statement that it refuses
        ((is_writable,),) = _Statements(connection).select(
            "SELECT has_table_privilege(to_regclass(:name), 'DELETE') "
            "AND current_setting('transaction_read_only') = 'off'",
            name=NAME,
        )
        return bool(is_writable)
    try:
        table_on(connection).check_writable()
    except WorkqueueError:
        return False
    return True


class _Statements:
    def __init__(self, connection: Any) -> None:
        self._connection = connection

    def select(self, sql: str, /, **values: object) -> Sequence[Sequence[Any]]:
        with _explaining(self._connection), self._connection.cursor() as cursor:
            cursor.execute(*_positional(sql, values))
            return list(cursor.fetchall())

    def change(self, sql: str, /, **values: object) -> int:
        with _explaining(self._connection), self._connection.cursor() as cursor:
            cursor.execute(*_positional(sql, values))
            return int(cursor.rowcount)


def _positional(sql: str, values: dict[str, object]) -> tuple[str, list[object]]:
    parameters: list[object] = []

    def placeholder(match: re.Match[str]) -> str:
        value = values[match[1]]
        parameters.extend(value if isinstance(value, list) else [value])
        return f"({', '.join(['%s'] * len(value))})" if isinstance(value, list) else "%s"

    return re.sub(r":(\w+)", placeholder, sql), parameters


@contextmanager
def _explaining(connection: Any) -> Iterator[None]:
    try:
        yield
    except db.Error as error:
        raise explained(error, NAME, fix_for(connection.alias)) from None
