"""Writes a message in the app's transaction, and sends it on the commit."""

from functools import partial
from typing import Any

from asgiref.sync import sync_to_async
from django import db
from django.apps import apps

from workers.api import stand_in
from workers.api.join import Join
from workers.api.outbox import Contents, Written, contents_of, hand_to_the_test
from workers.api.prepared import Prepared
from workers.contrib.django.outbox import in_tests
from workers.contrib.django.outbox.database import fix_for, name_of, table_on
from workers.core.errors import ConfigurationError
from workers.declarations.task_spec import task_named_in
from workers.features.outbox.rows import Row
from workers.features.outbox.table import NAME, declared, explained
from workers.features.results.state import TaskState
from workers.features.results.store import Record

_APP = "workers.contrib.django.outbox"


def enqueue(message: Prepared | Join, using: str = "default") -> str:
    """Write the message in the transaction of the database `using`, without Redis.

    The commit then sends it. Outside a transaction, it is committed and sent at once.

    Returns:
        The id that the message or the join will have. If another message stands for it by `dedup`,
            none will.
    """
    return write(contents_of(message), using)


async def aenqueue(message: Prepared | Join, using: str = "default") -> str:
    """The same as `enqueue`, for async code."""
    return str(await sync_to_async(enqueue)(message, using))


def write(contents: Contents, using: str) -> str:
    model, connection = model_for(using), db.connections[using]
    if stand_in.current and not in_tests.is_in_a_block_of_the_app(connection):
        return hand_to_the_test(contents)
    insert = partial(_insert, model, using)
    if stand_in.current and in_tests.is_in_a_test_case(connection):
        return in_tests.written_in_a_test_case(connection).add(contents, insert)
    if not connection.run_on_commit or not hasattr(connection, "workqueue_written"):
        connection.workqueue_written = Written()  # any earlier rows were sent or rolled back
    written: Written = connection.workqueue_written
    made = written.add(contents, insert)
    if connection.in_atomic_block or connection.get_autocommit():
        # The first of these sends all rows, but a savepoint may take that one back.
        connection.on_commit(partial(written.send, table_on(connection)))
    return made


def waiting_record(key: str, message_id: str, using: str) -> Record | None:
    """Of a message that is still in the outbox, by an id that was not chosen."""
    if stand_in.current and not in_tests.is_in_a_block_of_the_app(db.connections[using]):
        return None
    for created_at, body in table_on(db.connections[using]).read([message_id]).values():
        queue, envelope = Row.read(message_id, created_at, body).parcels[0]
        if queue.key == key:
            task = task_named_in(envelope.payload) or ""
            return Record(task, TaskState("pending"), None, envelope.encoded)
    return None


def model_for(using: str) -> Any:
    if not apps.is_installed(_APP):
        raise ConfigurationError(f'add "{_APP}" to INSTALLED_APPS, and {fix_for(using)}')
    if using not in db.connections.settings:
        raise ConfigurationError(f"the outbox needs an alias from DATABASES, not {using!r}")
    if name_of(using) not in declared:
        raise ConfigurationError(
            f"a router keeps the app workqueue_outbox from the database {using!r}: "
            f"let its allow_migrate accept that, and {fix_for(using)}"
        )
    return apps.get_model("workqueue_outbox", "Row")


def _insert(model: Any, using: str, columns: dict[str, Any]) -> int:
    try:
        return int(model.objects.using(using).create(**columns).id)
    except db.Error as error:
        if isinstance(ours := explained(error, NAME, fix_for(using)), ConfigurationError):
            raise ours from None
        raise  # as it is, since the app may retry on it
