"""Runs the outbox's statements through SQLAlchemy."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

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
        self.engine, self._table = engine, table
        self._schemas = WeakKeyDictionary[sa.Dialect, str | None]()

    def visit(self, work: Callable[[Table], T]) -> T:
        return self._connected(lambda connection: work(self.table_on(connection)))

    def insert(self, connection: sa.Connection, columns: dict[str, Any]) -> int:
        with _explaining(self._table, only_a_missing_table=True):
            options = {"schema_translate_map": {None: self._schema_on(connection)}}
            result = connection.execute(self._table.insert(), columns, execution_options=options)
        key: Any = result.inserted_primary_key
        return int(key[0])

    def table_on(self, connection: sa.Connection, *, commits: bool = True) -> Table:
        dialect, table = connection.dialect, self._table
        schema = table.schema or self._schemas.get(dialect)
        name = dialect.identifier_preparer.format_table(sa.table(table.name, schema=schema))
        statements = _Statements(connection, table, commits)
        return Table(statements, name, is_mysql=dialect.name in ("mysql", "mariadb"))

    def create_table(self) -> None:
        def create(connection: sa.Connection) -> None:
            try:
                with connection.begin():
                    self._table.create(connection, checkfirst=True)
            except sa.exc.DBAPIError:  # another replica may have been quicker
                if not sa.inspect(connection).has_table(self._table.name, self._table.schema):
                    raise

        if isinstance(self.engine.pool, sa.SingletonThreadPool | sa.StaticPool):
            self._on_a_loop(lambda: _using(self.engine.connect(), create))  # it is in memory
        else:
            self._connected(create)

    def _schema_on(self, connection: sa.Connection) -> str | None:
        """The relay's, though the app may have switched the connection to a tenant's."""
        dialect = connection.dialect
        if dialect not in self._schemas:
            schema = dialect.default_schema_name
            is_there = dialect.has_table(connection, self._table.name, schema)
            self._schemas[dialect] = schema if is_there else None
        return self._schemas[dialect]

    def _connected(self, work: Callable[[sa.Connection], T]) -> T:
        def run() -> T:
            pool = self.engine.pool.recreate()
            try:
                with _explaining(self._table, self.engine.dialect.loaded_dbapi.Error):
                    connection = sa.Connection(self.engine, pool.connect())
                    return _using(connection.execution_options(schema_translate_map=None), work)
            finally:
                pool.dispose()

        return self._on_a_loop(run)

    def _on_a_loop(self, call: Callable[[], T]) -> T:
        """An async driver needs one."""
        if not self.engine.dialect.is_async:
            return call()
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            return asyncio.run(greenlet_spawn(call))
        raise ConfigurationError("in async code, await outbox.acreate_table()")


@contextmanager
def _explaining(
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

    def __init__(self, connection: sa.Connection, table: sa.Table, commits: bool) -> None:
        self._connection, self._table, self._commits = connection, table, commits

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
        with _explaining(self._table, dialect.loaded_dbapi.Error):
            try:
                found = read(connection.execute(statement, values))
                if self._commits:
                    dialect.do_commit(connection.connection)
            except Exception:
                with suppress(Exception):  # the connection is lost
                    dialect.do_rollback(connection.connection)
                raise
        return found


def _using(connection: sa.Connection, work: Callable[[sa.Connection], T]) -> T:
    with closing(connection):
        return work(connection)
