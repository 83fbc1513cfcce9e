"""Sends a transaction's rows as soon as it has committed.

A `Connection` has no event for that, so this wraps its dialect's `do_commit`. The rows are thus
read and deleted on the connection that wrote them, and no second one is taken from the app's pool.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakSet

import sqlalchemy as sa
from sqlalchemy.orm import Session
from sqlalchemy.util import await_only

from workers.api.outbox import Written
from workers.contrib.sqlalchemy.database import Database

_KEY = "workqueue.outbox"
_lock = threading.Lock()
_wrapped = WeakSet[sa.Dialect]()


@dataclass
class _Pending:
    transaction: sa.RootTransaction
    by_outbox: dict[Database, Written] = field(default_factory=dict)


def written_in(connection: sa.Connection, database: Database) -> Written:
    """The rows of its transaction, which begins here if there is none."""
    dialect = connection.dialect
    with _lock:
        if dialect not in _wrapped:
            _wrapped.add(dialect)
            vars(dialect)["do_commit"] = _then_sending(dialect.do_commit)
    transaction = connection.get_transaction() or connection.begin()
    pending: _Pending | None = connection.info.get(_KEY)
    if not pending or pending.transaction is not transaction:  # that one was rolled back
        pending = connection.info[_KEY] = _Pending(transaction)
    return pending.by_outbox.setdefault(database, Written())


def send(
    written: Written, connection: sa.Connection, database: Database, *, commits: bool = True
) -> None:
    awaiting = await_only if connection.dialect.is_async else None
    written.send(database.table_on(connection, commits=commits), awaiting)


def send_as_if_committed(session: Session, connection: sa.Connection) -> None:
    """A test may bind its session to a connection whose transaction it will roll back."""

    def on_commit(_: Session) -> None:
        if connection.in_transaction() and not session.in_nested_transaction():
            _send_pending(connection.info.get(_KEY), commits=False)

    if session.info.get(_KEY) is not connection:
        session.info[_KEY] = connection
        sa.event.listen(session, "after_commit", on_commit)


def _send_pending(pending: _Pending | None, *, commits: bool) -> None:
    if pending and pending.transaction.is_active:
        for database, written in list(pending.by_outbox.items()):
            send(written, pending.transaction.connection, database, commits=commits)


def _then_sending(do_commit: Callable[[Any], None]) -> Callable[[Any], None]:
    def commit(pooled: Any) -> None:
        info = pooled.info if isinstance(pooled, sa.PoolProxiedConnection) else {}
        pending = info.pop(_KEY, None)
        do_commit(pooled)
        _send_pending(pending, commits=True)

    return commit
