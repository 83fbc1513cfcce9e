"""Messages that have been checked, and can be enqueued later and any number of times."""

import asyncio
from collections.abc import Iterable
from typing import Any

from workers.api import stand_in
from workers.api.client import BaseQueue, client_of, send_all
from workers.broker.enqueue.spool import batched
from workers.core.envelope import Envelope


class Prepared:
    """A checked message, made by `prepare`. It can be enqueued any number of times.

    Its id, its trace context and the start of its `delay` are taken at each enqueue.
    """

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
        """The same as `enqueue`, for async code."""
        return await client_of(self._queue).asend(lambda: self._envelope)


def parts_of(prepared: object) -> tuple[BaseQueue[Any], Envelope]:
    if not isinstance(prepared, Prepared):
        raise TypeError(
            f"a prepared message is needed, not a {type(prepared).__name__}: "
            "make one with queue.prepare(message) or task.prepare(...)"
        )
    return prepared._queue, prepared._envelope  # noqa: SLF001


def addressed(parts: Iterable[tuple[BaseQueue[Any], Envelope]]) -> list[stand_in.Addressed]:
    return [(client_of(queue), envelope) for queue, envelope in parts]


def enqueue_all(messages: Iterable[Prepared]) -> list[str]:
    """Store prepared messages of any queues, and return their ids in order.

    It sends batches as it reads, so an error can leave some stored, and a note on the error says
    which positions. The others are not, unless it is a `ReplyLostError`. Plain messages go 1,000 to
    a round trip, and may leave gaps. One with a delay, an expiry, a partition, a priority or a key
    is stored only if all earlier ones for its queue were.
    """
    if stand_in.current:
        return stand_in.current.add(addressed(map(parts_of, messages)))
    rows = ((client_of(queue).producer, envelope) for queue, envelope in map(parts_of, messages))
    return send_all(batched(rows, lambda row: row[1].size), spans=True)


async def aenqueue_all(messages: Iterable[Prepared]) -> list[str]:
    """The same as `enqueue_all`, for async code."""
    if stand_in.current:
        return await stand_in.current.aadd(addressed(map(parts_of, messages)))
    return await asyncio.to_thread(enqueue_all, messages)
