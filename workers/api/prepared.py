"""Messages that have been checked, and can be enqueued later and any number of times."""

import asyncio
from collections.abc import Iterable
from typing import Any

from workers.api.client import BaseQueue, client_of, send_all
from workers.broker.enqueue.spool import batched
from workers.core.envelope import Envelope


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
        return client_of(self._queue).send(lambda: self._envelope)

    async def aenqueue(self) -> str:
        return await client_of(self._queue).asend(lambda: self._envelope)


def parts_of(prepared: object) -> tuple[BaseQueue[Any], Envelope]:
    if not isinstance(prepared, Prepared):
        raise TypeError(
            f"a prepared message is needed, not a {type(prepared).__name__}: "
            "make one with queue.prepare(message) or task.prepare(...)"
        )
    return prepared._queue, prepared._envelope  # noqa: SLF001


def enqueue_all(messages: Iterable[Prepared]) -> list[str]:
    """Store messages of any queues, and return their ids in order. It is pipelined, not atomic."""
    rows = ((client_of(queue).producer, envelope) for queue, envelope in map(parts_of, messages))
    return send_all(batched(rows, lambda row: row[1].size), spans=True)


async def aenqueue_all(messages: Iterable[Prepared]) -> list[str]:
    return await asyncio.to_thread(enqueue_all, messages)
