"""The producer's side of a queue: it checks messages, and sends them to the queue's server."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any, Generic, TypeVar

from workers import config
from workers.broker.enqueue.batches import add_batch
from workers.broker.enqueue.spool import spooled
from workers.broker.keys import keys_of
from workers.broker.producer import Producer
from workers.core.codec import check_size
from workers.core.envelope import Envelope, Metadata
from workers.core.errors import ConfigurationError, WorkqueueError
from workers.declarations import registry
from workers.declarations.options import QueueOptions
from workers.declarations.queue_spec import QueueSpec
from workers.redis.address import Address
from workers.redis.locate import locate, located_property
from workers.telemetry import propagation, tracing

M = TypeVar("M")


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

    def envelope(self, message: M, metadata: Metadata) -> Envelope:
        return metadata.around(*self.spec.codec.split(self._encode(message)))

    def enqueue(self, message: M, metadata: Metadata) -> str:
        with tracing.sending(self.spec.key) as span:
            return tracing.sent(span, self.producer.add(traced(self.envelope(message, metadata))))

    async def aenqueue(self, message: M, metadata: Metadata) -> str:
        with tracing.sending(self.spec.key) as span:
            if self.spec.codec.may_block_on(message):
                envelope = await self.producer.offload(lambda: self.envelope(message, metadata))
            else:
                envelope = self.envelope(message, metadata)
            return tracing.sent(span, await self.producer.aadd(traced(envelope)))

    def enqueue_many(self, messages: Iterable[M], metadata: Metadata) -> list[str]:
        producer, ids = self.producer, list[str | None]()
        with (
            tracing.sending(self.spec.key) as span,
            spooled(map(self._encode, messages)) as (total, batches),
        ):
            tracing.set_batch_size(span, total)
            wrap = Metadata(metadata.fields + propagation.inject(), metadata.terms).around
            split = self.spec.codec.split
            try:
                for batch in batches:
                    ids.extend(add_batch([(producer, wrap(*split(each))) for each in batch]))
            except WorkqueueError as error:
                error.add_note(describe_stored(ids, total))
                raise
        return list(filter(None, ids))

    def check_size(self, payload: bytes) -> None:
        check_size(payload, self.options.max_payload_size)

    def _encode(self, message: M) -> bytes:
        encoded = self.spec.codec.encode(message)
        check_size(encoded, self.options.max_payload_size)
        return encoded


class BaseQueue(Generic[M]):
    """What lower layers know of the public queue classes."""

    def __init__(self, spec: QueueSpec[M]) -> None:
        self.key = spec.key
        self._client = Client(spec)
        registry.add_queue(spec)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.key}>"


def client_of(queue: BaseQueue[M]) -> Client[M]:
    """A function, since an attribute of a public class would be public too."""
    return queue._client  # noqa: SLF001


def traced(envelope: Envelope) -> Envelope:
    return envelope.with_fields(propagation.inject())


def describe_stored(ids: Sequence[str | None], total: int | None = None) -> str:
    """Which messages of a batch that failed have an id. They need not be the first ones."""
    spans, start = [], 0
    for is_stored, run in groupby(ids, bool):
        end = start + sum(1 for _ in run)
        if is_stored:
            spans.append(f"{start} to {end - 1}" if end - start > 1 else str(start))
        start = end
    count = f"{sum(map(bool, ids))}{'' if total is None else f' of {total}'}"
    which = f": those at positions {', '.join(spans)}" if spans else ""
    return f"{count} messages are known to be enqueued{which}."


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
