"""A named, typed queue: its producer side, and the declaration of its consumer."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Any, Protocol, TypeAlias, TypeVar, Unpack, overload

from typing_extensions import TypeForm

from workers.api.client import BaseQueue, Client, client_of
from workers.api.lease import Lease
from workers.api.prepared import Prepared, parts_of
from workers.core.callables import known
from workers.core.codec import Codec
from workers.core.envelope import NO_METADATA, Envelope
from workers.core.errors import ConfigurationError, InvalidMessageError
from workers.core.settlement import Decision
from workers.core.text import plain
from workers.core.units import Duration
from workers.declarations import registry
from workers.declarations.consumer import Consumer
from workers.declarations.options import ConsumerOptions
from workers.declarations.queue_spec import QueueSpec
from workers.features.options import BatchOptions, EnqueueOptions, to_metadata
from workers.features.schedules.declared import Schedule, add_schedule
from workers.features.schedules.rules import to_rule

M = TypeVar("M")
R = TypeVar("R")
Answer = TypeVar("Answer", bound=Decision | bool | Awaitable[Decision | bool | None] | None)
Lifespan: TypeAlias = Callable[[], AbstractContextManager[R] | AbstractAsyncContextManager[R]]
Gate: TypeAlias = Callable[[], bool | Awaitable[bool]] | Callable[[R], bool | Awaitable[bool]]
Hook: TypeAlias = Callable[
    [M, Lease[R]], AbstractContextManager[object] | AbstractAsyncContextManager[object]
]


class Decorator(Protocol[M, R]):
    @overload
    def __call__(
        self, handler: Callable[[M, Lease[R]], Answer], /
    ) -> Callable[[M, Lease[R]], Answer]: ...
    @overload
    def __call__(self, handler: Callable[[M], Answer], /) -> Callable[[M], Answer]: ...


class AnyQueue(BaseQueue[M]):
    """What a `Queue` and a `TaskQueue` have in common."""

    def schedule(
        self,
        name: str,
        message: M | Prepared,
        *,
        cron: str | None = None,
        every: Duration | None = None,
        tz: str = "UTC",
        catch_up: bool = True,
    ) -> None:
        """Enqueue `message` once for each tick, however many replicas run."""
        try:
            if not (isinstance(name, str) and name):
                raise ValueError("its name must be text such as 'nightly'")
            rule, envelope = to_rule(cron, every, tz), self._to_schedule(message)
            add_schedule(Schedule(Client(self._client.spec), plain(name), envelope, rule, catch_up))
        except ValueError as error:
            raise ConfigurationError(
                f"schedule {name!r:.80} of queue {self.key!r}: {error}"
            ) from None

    def length(self) -> int:
        """The messages that are ready, running, or waiting for a retry."""
        return self._client.producer.length()

    def cancel(self, message_id: str, *, running: bool = False) -> bool:
        """Cancel a delayed or waiting message, or with `running` any that has not ended."""
        group = self._client.options.consumer_group
        return self._client.producer.cancel(group, plain(message_id), running=running)

    async def alength(self) -> int:
        return await self._client.producer.offload(self.length)

    async def acancel(self, message_id: str, *, running: bool = False) -> bool:
        return await self._client.producer.offload(lambda: self.cancel(message_id, running=running))

    def _to_schedule(self, message: M | Prepared) -> Envelope:
        if not isinstance(message, Prepared):
            return NO_METADATA.around(*self._client.spec.codec.encode_apart(message))
        queue, envelope = parts_of(message)
        if client_of(queue).identity != self._client.identity:
            raise ValueError(f"the message is prepared for {queue.key!r}: schedule it there")
        if "at" in envelope.terms:
            raise ValueError("at= would be the same moment for every tick: use delay=")
        return envelope


class Queue(AnyQueue[M]):
    """One Redis stream of messages of one type. It connects on first use."""

    def __init__(
        self, key: str, type: TypeForm[M], *, group: str | None = None, url: str | None = None
    ) -> None:
        super().__init__(QueueSpec(key, Codec(type), group, url))

    def consumer(
        self,
        *,
        ready: Gate[R] | None = None,
        lifespan: Lifespan[R] | None = None,
        around: Sequence[Hook[M, R]] = (),
        **options: Unpack[ConsumerOptions],
    ) -> Decorator[M, R]:
        """Declare the queue's one handler. docs/handlers.md describes each option."""
        spec = self._client.spec
        overrides = spec.overrides(**known(options, ConsumerOptions))

        def declare(handler: Any, /) -> Any:
            if handler is None:
                raise ConfigurationError(f"queue {self.key!r}: a handler must be a function")
            registry.add_consumer(Consumer(spec, handler, overrides, ready, lifespan, around))
            return handler

        return declare

    def prepare(self, message: M, **options: Unpack[EnqueueOptions]) -> Prepared:
        """Check a message now, to be enqueued later."""
        return Prepared(self, self._client.envelope(message, to_metadata(options)))

    def enqueue(self, message: M, **options: Unpack[EnqueueOptions]) -> str:
        """Store a message and return its id, or that of the one which holds the `dedup` key."""
        return self._client.enqueue(message, to_metadata(options))

    def enqueue_many(self, messages: Iterable[M], **options: Unpack[BatchOptions]) -> list[str]:
        """Store messages in order and return their ids. If one is invalid, none is stored."""
        if isinstance(messages, str | bytes | dict):
            raise InvalidMessageError("enqueue_many takes a list of messages: for one, use enqueue")
        return self._client.enqueue_many(messages, to_metadata(options, BatchOptions))

    async def aenqueue(self, message: M, **options: Unpack[EnqueueOptions]) -> str:
        return await self._client.aenqueue(message, to_metadata(options))

    async def aenqueue_many(
        self, messages: Iterable[M], **options: Unpack[BatchOptions]
    ) -> list[str]:
        return await self._client.producer.offload(lambda: self.enqueue_many(messages, **options))
