"""What the outboxes for Django and SQLAlchemy share."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from workers import config
from workers.api import stand_in
from workers.api.client import client_of, require_one_step
from workers.api.join import Join, messages_of, queues_of
from workers.api.prepared import Prepared, addressed, parts_of
from workers.api.stand_in import Addressed
from workers.broker.enqueue.spool import batched
from workers.core.errors import ConfigurationError
from workers.core.interrupts import checkpoint
from workers.declarations import registry
from workers.declarations.queue_spec import QueueSpec
from workers.features.outbox.committed import send_committed
from workers.features.outbox.rows import Destination, Parcel, Row
from workers.features.outbox.table import Head, Table
from workers.redis.address import Address
from workers.redis.locate import locate
from workers.telemetry import propagation, tracing

# Writes a row with these columns in the app's transaction, and returns its id.
Insert: TypeAlias = Callable[[dict[str, Any]], int]
# Lets sync code that async code has called wait for a coroutine.
Awaiting: TypeAlias = Callable[[Awaitable[Any]], Any]


class Contents(NamedTuple):
    """One message, or a join's members and callbacks."""

    messages: Sequence[Addressed]
    callbacks: Sequence[Addressed] = ()


def contents_of(message: Prepared | Join) -> Contents:
    if not isinstance(message, Join):
        return Contents(addressed([parts_of(message)]))
    home, *others = queues = queues_of(message)
    # Or else all are on the embedded server, which need not be running.
    if config.current().redis_url or any(client_of(each).spec.url for each in queues):
        for queue in others:
            require_one_step(client_of(home).producer.address, home.key, queue)
    return Contents(*messages_of(message))


class Written:
    """The rows of one transaction."""

    def __init__(self) -> None:
        self._heads: list[Head] = []
        self._for_a_test: dict[Head, Contents] = {}

    def add(self, contents: Contents, insert: Insert) -> str:
        """Returns the id that the message or the join will have."""
        checkpoint()
        first, _ = (contents.messages or contents.callbacks)[0]
        with tracing.sending(first.spec.key) as span:
            row = _row_of(contents)
            columns = row.columns()
            head = Head(insert(columns), row.token, row.lane, len(columns["body"]))
            if not stand_in.current:
                self._heads.append(head)
            elif row.callbacks:
                self._for_a_test[head] = contents
            else:
                self._for_a_test[head] = Contents([(first, row.parcels[0].envelope)])
            return tracing.sent(span, row.id)

    def send(self, table: Table, awaiting: Awaiting | None = None) -> None:
        """After the commit. Only a handler that a test runs inline can make it raise."""

        def offload(call: Callable[[], None]) -> None:
            awaiting(asyncio.to_thread(call)) if awaiting else call()

        heads, self._heads = self._heads, []
        send_committed(table, heads, address_of, offload)
        for contents in self._take_for_a_test(table):
            hand_to_the_test(contents, awaiting)

    def _take_for_a_test(self, table: Table) -> list[Contents]:
        written, self._for_a_test, committed = self._for_a_test, {}, []
        for heads in batched(written, lambda head: head.size):
            found = table.read([head.token for head in heads])
            table.delete(heads)
            committed += [written[head] for head in heads if head.token in found]
        return committed


def hand_to_the_test(contents: Contents, awaiting: Awaiting | None = None) -> str:
    """Returns its id, unless the test has ended."""
    if not (test := stand_in.current):
        return ""
    if contents.callbacks:
        return str(awaiting(test.aadd_join(*contents)) if awaiting else test.add_join(*contents))
    ids = awaiting(test.aadd(contents.messages)) if awaiting else test.add(contents.messages)
    return str(ids[0])


def address_of(queue: Destination) -> Address:
    url = None
    if queue.has_own_url:
        declared = registry.queues().get(queue.key)
        if (url := declared.url if declared else None) is None:
            raise ConfigurationError(
                f"queue {queue.key!r} has a url= of its own, which this app does not know: "
                "import the module that declares the queue"
            )
    return locate(config.current(), url)


def _row_of(contents: Contents) -> Row:
    context = propagation.inject()
    specs = {queue.spec.identity: queue.spec for group in contents for queue, _ in group}
    named = {identity: _destination(spec) for identity, spec in specs.items()}
    messages, callbacks = (
        [Parcel(named[queue.spec.identity], each.with_fields(context)) for queue, each in group]
        for group in contents
    )
    return Row.of_join(messages, callbacks) if callbacks else Row.of_message(*messages)


def _destination(spec: QueueSpec[Any]) -> Destination:
    if spec.url is not None and not stand_in.current:
        registry.add_queue(spec)
        if registry.queues()[spec.key].url != spec.url:
            raise ConfigurationError(
                f"two queues have the key {spec.key!r} on different servers, and the outbox "
                "finds a queue by its key: rename one"
            )
    return Destination(spec.key, has_own_url=spec.url is not None)
