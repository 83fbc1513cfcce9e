"""Runs the outbox's statements through SQLAlchemy."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.util import greenlet_spawn

from workers.core.errors import ConfigurationError
from workers.features.outbox.table import Table, explained

T = TypeVar("T")

_FIX = "call outbox.create_table(), or add outbox.table to your migrations"


class Database:
    """It takes no connection from the app's pool, which may be a parent's or another loop's."""

    def __init__(self, engine: sa.Engine, table: sa.Table) -> None:
        url = engine.url
        where = sa.URL.create(url.get_backend_name(), None, None, url.host, url.port, url.database)
        self.name = f"{where} ({table.fullname})"
        self._engine, self._table = engine, table

    def visit(self, work: Callable[[Table], T]) -> T:
        return self._connected(lambda connection: work(table_on(connection, self._table)))

    def create_table(self) -> None:
        def create(connection: sa.Connection) -> None:
            with connection.begin():
                self._table.create(connection, checkfirst=True)

        if isinstance(self._engine.pool, sa.SingletonThreadPool | sa.StaticPool):
            self._on_a_loop(lambda: _using(self._engine.connect(), create))  # it is in memory
        else:
            self._connected(create)

    def _connected(self, work: Callable[[sa.Connection], T]) -> T:
        def run() -> T:
            pool = self._engine.pool.recreate()
            try:
                with explaining(self._table, self._engine.dialect.loaded_dbapi.Error):
                    connection = sa.Connection(self._engine, pool.connect())
                    return _using(connection.execution_options(schema_translate_map=None), work)
            finally:
                pool.dispose()

        return self._on_a_loop(run)

    def _on_a_loop(self, call: Callable[[], T]) -> T:
        """An async driver needs one."""
        if not self._engine.dialect.is_async:
            return call()
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            return asyncio.run(greenlet_spawn(call))
        raise ConfigurationError("in async code, await outbox.acreate_table()")


def table_on(connection: sa.Connection, table: sa.Table) -> Table:
    dialect = connection.dialect
    name = dialect.identifier_preparer.format_table(table)
    return Table(
        _Statements(connection, table), name, is_mysql=dialect.name in ("mysql", "mariadb")
    )


@contextmanager
def explaining(
    table: sa.Table, *others: type[Exception], only_a_missing_table: bool = False
) -> Iterator[None]:
    """The app's own statement keeps any other error, since the app may retry on it."""
    kinds: tuple[type[Exception], ...] = sa.exc.DBAPIError, *others
    try:
        yield
    except kinds as error:
        ours = explained(getattr(error, "orig", error), table.name, _FIX)
        if only_a_missing_table and not isinstance(ours, ConfigurationError):
            raise
        raise ours from None


class _Statements:
    """It commits beneath the `Connection`, which may be amid the app's own commit."""

    def __init__(self, connection: sa.Connection, table: sa.Table) -> None:
        self._connection, self._table = connection, table

    def select(self, sql: str, /, **values: object) -> Sequence[Sequence[Any]]:
        return self._run(sql, values, lambda result: result.all())

    def change(self, sql: str, /, **values: object) -> int:
        return self._run(sql, values, lambda result: result.rowcount)

    def _run(
        self, sql: str, values: dict[str, object], read: Callable[[sa.CursorResult[Any]], T]
    ) -> T:
        lists = (name for name, value in values.items() if isinstance(value, list))
        statement = sa.text(sql).bindparams(*(sa.bindparam(name, expanding=True) for name in lists))
        connection, dialect = self._connection, self._connection.dialect
        with explaining(self._table, dialect.loaded_dbapi.Error):
            try:
                found = read(connection.execute(statement, values))
                dialect.do_commit(connection.connection)
            except Exception:
                with suppress(Exception):  # the connection is lost
                    dialect.do_rollback(connection.connection)
                raise
        return found


def _using(connection: sa.Connection, work: Callable[[sa.Connection], T]) -> T:
    with closing(connection):
        return work(connection)
