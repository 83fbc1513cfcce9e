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
from sqlalchemy.util import await_only

from workers.api.outbox import Written
from workers.contrib.sqlalchemy.database import table_on

_KEY = "workqueue.outbox"
_lock = threading.Lock()
_wrapped = WeakSet[sa.Dialect]()


@dataclass
class _Pending:
    transaction: sa.RootTransaction
    by_table: dict[sa.Table, Written] = field(default_factory=dict)


def written_in(connection: sa.Connection, table: sa.Table) -> Written:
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
    return pending.by_table.setdefault(table, Written())


def _then_sending(do_commit: Callable[[Any], None]) -> Callable[[Any], None]:
    def commit(pooled: Any) -> None:
        info = pooled.info if isinstance(pooled, sa.PoolProxiedConnection) else {}
        pending: _Pending | None = info.pop(_KEY, None)
        do_commit(pooled)
        if pending and pending.transaction.is_active:
            _send(pending)

    return commit


def _send(pending: _Pending) -> None:
    connection = pending.transaction.connection
    awaiting = await_only if connection.dialect.is_async else None
    for table, written in pending.by_table.items():
        written.send(table_on(connection, table), awaiting)
