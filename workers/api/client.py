"""The producer's side of a queue: it checks messages, and sends them to the queue's server."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from functools import cached_property
from itertools import groupby
from typing import Any, Generic, TypeAlias, TypeVar

from workers import config
from workers.api import stand_in
from workers.api.stand_in import StandIn
from workers.broker.enqueue.batches import add_batch
from workers.broker.enqueue.spool import spooled
from workers.broker.keys import keys_of
from workers.broker.producer import Producer
from workers.core.codec import check_size
from workers.core.envelope import Envelope, Metadata
from workers.core.errors import ConfigurationError, WorkqueueError
from workers.core.interrupts import checkpoint
from workers.declarations import registry
from workers.declarations.consumer import Consumer
from workers.declarations.options import QueueOptions
from workers.declarations.queue_spec import QueueSpec
from workers.features.results.store import Record, ResultStore
from workers.redis.address import Address
from workers.redis.locate import locate, located_property
from workers.telemetry import propagation, tracing

M = TypeVar("M")
T = TypeVar("T")
Batch: TypeAlias = Sequence[tuple[Producer, Envelope]]


class Client(Generic[M]):
    """It reads the settings and finds the server on first use, not when it is made."""

    def __init__(self, spec: QueueSpec[M]) -> None:
        self.spec, self.key, self.identity = spec, spec.key, spec.identity

    @cached_property
    def options(self) -> QueueOptions:
        return config.current().for_queue(self.spec.key, self.spec.overrides())

    @located_property
    def producer(self) -> Producer:
        return Producer(locate(config.current(), self.spec.url), keys_of(self.spec.key))

    def consumer(self) -> Consumer:
        return registry.consumer_of(self.spec)

    async def offload(self, call: Callable[[], T]) -> T:
        return await (stand_in.current or self.producer).offload(call)

    def envelope(self, message: M, metadata: Metadata) -> Envelope:
        return metadata.around(*self._encode(message))

    def enqueue(self, message: M, metadata: Metadata) -> str:
        return self.send(lambda: self.envelope(message, metadata))

    async def aenqueue(self, message: M, metadata: Metadata) -> str:
        may_block = self.spec.codec.may_block_on(message)
        return await self.asend(lambda: self.envelope(message, metadata), may_block=may_block)

    def enqueue_many(self, messages: Iterable[M], metadata: Metadata) -> list[str]:
        """All are checked before the first is sent."""
        if stand_in.current:
            return stand_in.current.add(self._addressed(messages, metadata))
        producer, encoded = self.producer, map(self._encode, messages)
        with tracing.sending(self.key) as span, spooled(encoded, _size_of) as (total, batches):
            tracing.set_batch_size(span, total)
            wrapped = ([(producer, metadata.around(*each)) for each in batch] for batch in batches)
            return send_all(wrapped, total=total, spans=False)

    async def aenqueue_many(self, messages: Iterable[M], metadata: Metadata) -> list[str]:
        if stand_in.current:
            return await stand_in.current.aadd(self._addressed(messages, metadata))
        return await self.producer.offload(lambda: self.enqueue_many(messages, metadata))

    def send(self, make: Callable[[], Envelope]) -> str:
        """For one message. It is made within the span, which thus tells of one that is refused."""
        checkpoint()
        if stand_in.current:
            return stand_in.current.add([(self, make())])[0]
        with tracing.sending(self.key) as span:
            return tracing.sent(span, self.producer.add(traced(make())))

    async def asend(self, make: Callable[[], Envelope], *, may_block: bool = False) -> str:
        if stand_in.current:
            made = await stand_in.current.offload(make) if may_block else make()
            return (await stand_in.current.aadd([(self, made)]))[0]
        with tracing.sending(self.key) as span:
            envelope = await self.producer.offload(make) if may_block else make()
            return tracing.sent(span, await self.producer.aadd(traced(envelope)))

    def read(
        self, id: str, test: StandIn | None, *, waiter: str | None = None, whole: bool = False
    ) -> Record | None:
        """From the stand-in of a `test`, or else from Redis."""
        if test:
            return test.read(self, id)
        return ResultStore(self.producer.address, self.producer.keys).read(id, waiter, whole=whole)

    def check_size(self, payload: bytes) -> None:
        check_size(payload, self.options.max_payload_size)

    def _addressed(self, messages: Iterable[M], metadata: Metadata) -> list[stand_in.Addressed]:
        return [(self, self.envelope(message, metadata)) for message in messages]

    def _encode(self, message: M) -> tuple[bytes, bytes]:
        data, hints = self.spec.codec.encode_apart(message)
        check_size(data + hints, self.options.max_payload_size)
        return data, hints


class BaseQueue(Generic[M]):
    """What lower layers know of the public queue classes."""

    def __init__(self, spec: QueueSpec[M]) -> None:
        self.key = spec.key
        """The name of its stream in Redis, by which commands and settings know it."""
        self._client = Client(spec)
        registry.add_queue(spec)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.key}>"


def client_of(queue: BaseQueue[M]) -> Client[M]:
    """A function, since an attribute of a public class would be public too."""
    return queue._client  # noqa: SLF001


def traced(envelope: Envelope) -> Envelope:
    return envelope.with_fields(propagation.inject())


def send_all(batches: Iterable[Batch], *, total: int | None = None, spans: bool) -> list[str]:
    """Return the ids in order, or note on the error which messages are stored.

    With `spans`, each part that goes to a single queue gets a span of its own.
    """
    checkpoint()
    ids: list[str | None] = []
    try:
        for batch in batches:
            _send_batch(batch, ids, spans)
    except Exception as error:
        if isinstance(error, WorkqueueError) or ids:
            error.add_note(_describe_stored(ids, total))
        raise
    return list(filter(None, ids))


def require_one_step(address: Address, key: str, other: BaseQueue[Any]) -> None:
    """Refuse a queue that a script on the queue `key` cannot reach."""
    if client_of(other).producer.address != address:
        raise ConfigurationError(
            f"queue {other.key!r} is on another Redis than {key!r}, so no atomic step "
            "can reach both: use enqueue, with dedup= to make it safe to repeat"
        )
    if address.topology == "cluster" and keys_of(other.key).slot != keys_of(key).slot:
        raise ConfigurationError(
            f"queues {key!r} and {other.key!r} lie in different cluster slots, so no "
            "atomic step can reach both: give their keys one hash tag, as in {shop}:orders"
        )


def _send_batch(batch: Batch, ids: list[str | None], spans: bool) -> None:
    """Send to each server in turn. A message that was not stored leaves None in `ids`."""
    first = len(ids)
    ids += [None] * len(batch)
    producers = dict.fromkeys(producer for producer, _ in batch)
    for server in dict.fromkeys(producer.server for producer in producers):
        key, *others = {each.keys.stream for each in producers if each.server == server}
        positions = [at for at, (producer, _) in enumerate(batch) if producer.server == server]
        with tracing.sending(key) if spans and not others else nullcontext() as span:
            tracing.set_batch_size(span, len(positions))
            context, messages = propagation.inject(), [batch[at] for at in positions]
            if context:
                messages = [(producer, each.with_fields(context)) for producer, each in messages]
            for at, message_id in zip(positions, add_batch(messages), strict=True):
                ids[first + at] = message_id


def _describe_stored(ids: Sequence[str | None], total: int | None) -> str:
    """Which messages of a batch that failed have an id. They need not be the first ones."""
    runs, start = [], 0
    for is_stored, run in groupby(ids, bool):
        end = start + sum(1 for _ in run)
        if is_stored:
            runs.append(f"{start} to {end - 1}" if end - start > 1 else str(start))
        start = end
    count = f"{sum(map(bool, ids))}{'' if total is None else f' of {total}'}"
    which = f": those at positions {', '.join(runs)}" if runs else ""
    return f"{count} messages are known to be enqueued{which}."


def _size_of(encoded: tuple[bytes, bytes]) -> int:
    return len(encoded[0]) + len(encoded[1])
