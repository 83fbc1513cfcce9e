"""The table, and writing to it in the app's transaction."""

import asyncio
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import sqlalchemy as sa
from sqlalchemy.dialects.mysql import LONGBLOB
from sqlalchemy.orm import Session, scoped_session

from workers.api import stand_in
from workers.api.join import Join
from workers.api.outbox import Contents, contents_of
from workers.api.prepared import Prepared
from workers.contrib.sqlalchemy.commits import send, send_as_if_committed, written_in
from workers.contrib.sqlalchemy.database import Database
from workers.core.errors import ConfigurationError
from workers.features.outbox.table import NAME, declared

if TYPE_CHECKING:  # it needs greenlet, which a sync app may lack
    from sqlalchemy.ext.asyncio import (
        AsyncConnection,
        AsyncEngine,
        AsyncSession,
        async_scoped_session,
    )

_Sync: TypeAlias = Session | scoped_session[Any] | sa.Connection
_DIALECTS = ("postgresql", "mysql", "mariadb", "sqlite")


class Outbox:
    """Enqueues a message if and only if the app's own transaction commits.

    Make it in a module that the workers import, so that each replica relays what a producer could
    not send.

    Args:
        engine: Of PostgreSQL, MySQL, MariaDB or SQLite. It may be async.
        metadata: The app's own, if its migrations are to find the table there.
        name: The table's name.
    """

    def __init__(
        self,
        engine: "sa.Engine | AsyncEngine",
        *,
        metadata: sa.MetaData | None = None,
        name: str = NAME,
    ) -> None:
        sync_engine = getattr(engine, "sync_engine", engine)
        if not (isinstance(sync_engine, sa.Engine) and sync_engine.dialect.name in _DIALECTS):
            raise ConfigurationError(
                "Outbox takes the Engine or AsyncEngine of PostgreSQL, MySQL, MariaDB or SQLite"
            )
        self.table = _table(name, metadata or sa.MetaData())
        """The `sqlalchemy.Table`. Give Alembic its `metadata`."""
        self._database = Database(sync_engine, self.table)
        declared[self._database.name] = self._database

    def create_table(self) -> None:
        """Create the table, unless it exists."""
        self._database.create_table()

    async def acreate_table(self) -> None:
        """The same as `create_table`, for async code."""
        await asyncio.to_thread(self.create_table)

    def enqueue(self, session: _Sync, message: Prepared | Join) -> str:
        """Write the message in the transaction of a `Session` or a `Connection`, without Redis.

        Like any write, it begins a transaction if there is none. The commit then sends it.

        Returns:
            The id that the message or the join will have. If another message stands for it by
                `dedup`, none will.
        """
        return self._write(session, contents_of(message))

    async def aenqueue(
        self,
        session: "AsyncSession | async_scoped_session[Any] | AsyncConnection",
        message: Prepared | Join,
    ) -> str:
        """The same as `enqueue`, for an `AsyncSession` or an `AsyncConnection`."""
        given: Any = session() if hasattr(session, "session_factory") else session  # type: ignore[operator]
        if not hasattr(given, "run_sync"):
            raise TypeError(
                "aenqueue takes an AsyncSession or an AsyncConnection, "
                f"not this {type(session).__name__}: for a sync one, call enqueue"
            )
        return str(await given.run_sync(self._write, contents_of(message)))

    def _write(self, session: _Sync, contents: Contents) -> str:
        session = session() if isinstance(session, scoped_session) else session
        connection, database = self._connection_of(session), self._database
        written = written_in(connection, database)
        made = written.add(contents, partial(database.insert, connection))
        if connection._is_autocommit_isolation():  # noqa: SLF001
            send(written, connection, database)
        elif stand_in.current and isinstance(session, Session) and session.bind is connection:
            send_as_if_committed(session, connection)
        return made

    def _connection_of(self, session: Session | sa.Connection) -> sa.Connection:
        if isinstance(session, sa.Connection):
            return session
        if not isinstance(session, Session):
            raise TypeError(
                "enqueue takes the Session or the Connection whose transaction it is to join, "
                f"not this {type(session).__name__}: for an async one, await aenqueue"
            )
        try:
            return session.connection(bind_arguments={"clause": self.table.insert()})
        except sa.exc.UnboundExecutionError:  # its `binds` name only the app's own tables
            return session.connection(bind_arguments={"bind": self._database.engine})


def _table(name: str, metadata: sa.MetaData) -> sa.Table:
    """As the Django app's model is."""
    return sa.Table(
        name,
        metadata,
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        sa.Column("token", sa.String(32), nullable=False, unique=True),
        sa.Column("queue", sa.Text(), nullable=False),
        sa.Column("lane", sa.BigInteger(), index=True),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column(
            "body", sa.LargeBinary().with_variant(LONGBLOB(), "mysql", "mariadb"), nullable=False
        ),
        sa.Column("error", sa.Text()),
        keep_existing=True,
        sqlite_autoincrement=True,
    )
