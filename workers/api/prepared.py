"""Messages that have been checked, and can be enqueued later and any number of times."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from typing import Any

from workers.api.client import BaseQueue, client_of, describe_stored, traced
from workers.broker.enqueue.batches import add_batch
from workers.broker.enqueue.spool import batched
from workers.broker.producer import Producer
from workers.core.envelope import Envelope
from workers.core.errors import WorkqueueError
from workers.telemetry import tracing


class Prepared:
    """Made by `prepare`. Its id, trace context and due time are taken at each enqueue."""

    __slots__ = ("_envelope", "_queue")

    def __init__(self, queue: BaseQueue[Any], envelope: Envelope) -> None:
        self._queue = queue
        self._envelope = envelope

    def __repr__(self) -> str:
        return f"<Prepared for {self._queue.key}>"

    def enqueue(self) -> str:
        """Store the message and return its id."""
        with tracing.sending(self._queue.key) as span:
            return tracing.sent(span, client_of(self._queue).producer.add(traced(self._envelope)))

    async def aenqueue(self) -> str:
        with tracing.sending(self._queue.key) as span:
            producer = client_of(self._queue).producer
            return tracing.sent(span, await producer.aadd(traced(self._envelope)))


def parts_of(prepared: object) -> tuple[BaseQueue[Any], Envelope]:
    if not isinstance(prepared, Prepared):
        raise TypeError(
            f"a prepared message is needed, not a {type(prepared).__name__}: "
            "make one with queue.prepare(message) or task.prepare(...)"
        )
    return prepared._queue, prepared._envelope  # noqa: SLF001


def enqueue_all(messages: Iterable[Prepared]) -> list[str]:
    """Store messages of any queues, and return their ids in order. It is pipelined, not atomic."""
    ids: list[str | None] = []
    try:
        for batch in batched(map(parts_of, messages), lambda parts: parts[1].size):
            _send(batch, ids)
    except Exception as error:
        if isinstance(error, WorkqueueError) or ids:
            error.add_note(describe_stored(ids))
        raise
    return [message_id for message_id in ids if message_id]


async def aenqueue_all(messages: Iterable[Prepared]) -> list[str]:
    return await asyncio.to_thread(enqueue_all, messages)


def _send(batch: Sequence[tuple[BaseQueue[Any], Envelope]], ids: list[str | None]) -> None:
    """Send to each server in turn. A message that was not stored leaves None in `ids`."""
    by_server: defaultdict[object, list[tuple[int, Producer, Envelope]]] = defaultdict(list)
    for place, (queue, envelope) in enumerate(batch, len(ids)):
        producer = client_of(queue).producer
        by_server[producer.server].append((place, producer, envelope))
    ids += [None] * len(batch)
    for rows in by_server.values():
        key, *other_keys = {producer.keys.stream for _, producer, _ in rows}
        with nullcontext() if other_keys else tracing.sending(key) as span:
            tracing.set_batch_size(span, len(rows))
            stored = add_batch([(producer, traced(envelope)) for _, producer, envelope in rows])
            for (place, _, _), message_id in zip(rows, stored, strict=True):
                ids[place] = message_id
