"""A named, typed queue: its producer side, and the declaration of its consumer."""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Any, Protocol, TypeAlias, TypeVar, Unpack, overload

from typing_extensions import TypeForm

from workers.client import BaseQueue
from workers.core import registry
from workers.core.callables import known
from workers.core.codec import Codec
from workers.core.consumer import Consumer
from workers.core.envelope import BatchOptions, EnqueueOptions, to_terms
from workers.core.errors import ConfigurationError, InvalidMessageError
from workers.core.recurrence import Schedule, to_rule
from workers.core.settings import ConsumerOptions
from workers.core.spec import QueueSpec
from workers.core.units import Duration
from workers.lease import Decision, Lease

M = TypeVar("M")
R = TypeVar("R")
Answer = TypeVar("Answer", bound=Decision | bool | Awaitable[Decision | bool | None] | None)
Lifespan: TypeAlias = Callable[[], AbstractContextManager[R] | AbstractAsyncContextManager[R]]
Gate: TypeAlias = Callable[[], bool | Awaitable[bool]] | Callable[[R], bool | Awaitable[bool]]


class Decorator(Protocol[M, R]):
    @overload
    def __call__(
        self, handler: Callable[[M, Lease[R]], Answer], /
    ) -> Callable[[M, Lease[R]], Answer]: ...
    @overload
    def __call__(self, handler: Callable[[M], Answer], /) -> Callable[[M], Answer]: ...


class Queue(BaseQueue[M]):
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
        **options: Unpack[ConsumerOptions],
    ) -> Decorator[M, R]:
        """Declare the queue's one handler. docs/handlers.md describes each option."""
        spec = self._client.spec
        overrides = spec.overrides(**known(options, ConsumerOptions))

        def declare(handler: Any, /) -> Any:
            registry.add_consumer(Consumer(spec, handler, overrides, ready, lifespan))
            return handler

        return declare

    def schedule(
        self,
        name: str,
        message: M,
        *,
        cron: str | None = None,
        every: Duration | None = None,
        tz: str = "UTC",
        catch_up: bool = True,
    ) -> None:
        """Enqueue `message` once for each tick, however many replicas run."""
        spec = self._client.spec
        try:
            if not (isinstance(name, str) and name):
                raise ValueError("its name must be text such as 'nightly'")
            rule, own_copy = to_rule(cron, every, tz), spec.codec.decode(spec.codec.encode(message))
            registry.add_schedule(Schedule(spec, name, own_copy, rule, catch_up))
        except ValueError as error:
            raise ConfigurationError(
                f"schedule {name!r:.80} of queue {self.key!r}: {error}"
            ) from None

    def enqueue(self, message: M, **options: Unpack[EnqueueOptions]) -> str:
        """Store a message and return its id, or that of the one which holds the `dedup` key."""
        return self._client.enqueue(message, to_terms(options))

    def enqueue_many(self, messages: Iterable[M], **options: Unpack[BatchOptions]) -> list[str]:
        """Store messages in order and return their ids. If one is invalid, none is stored."""
        if isinstance(messages, str | bytes | dict):
            raise InvalidMessageError("enqueue_many takes a list of messages: for one, use enqueue")
        return self._client.enqueue_many(messages, to_terms(options, BatchOptions))

    def length(self) -> int:
        """The entries in the stream: ready, running, or waiting for a retry."""
        return self._client.producer.length()

    def cancel(self, message_id: str) -> bool:
        """Delete a delayed or waiting message. False if it is running or gone."""
        return self._client.producer.cancel(self._client.options.consumer_group, message_id)

    async def aenqueue(self, message: M, **options: Unpack[EnqueueOptions]) -> str:
        return await self._client.producer.offload(lambda: self.enqueue(message, **options))

    async def aenqueue_many(
        self, messages: Iterable[M], **options: Unpack[BatchOptions]
    ) -> list[str]:
        return await self._client.producer.offload(lambda: self.enqueue_many(messages, **options))

    async def alength(self) -> int:
        return await self._client.producer.offload(self.length)

    async def acancel(self, message_id: str) -> bool:
        return await self._client.producer.offload(lambda: self.cancel(message_id))
