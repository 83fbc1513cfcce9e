"""A named, typed queue: its producer side, and the declaration of its consumer."""

import uuid
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from datetime import datetime
from functools import cached_property
from typing import Any, Generic, Protocol, TypeAlias, TypeVar, overload

from pydantic import ValidationError
from typing_extensions import TypeForm

from workers import config, schedules
from workers.core.backoff import BackoffPolicy
from workers.core.codec import Codec, check_size
from workers.core.consumer import Consumer, register
from workers.core.errors import ConfigurationError, InvalidMessageError
from workers.core.settings import QueueOptions, QueueOverrides
from workers.core.units import Duration, to_millis, to_seconds
from workers.lease import Decision, Lease
from workers.store.keys import keys_of
from workers.store.locate import locate, located_property
from workers.store.producer import Outgoing, Producer
from workers.telemetry import tracing

M = TypeVar("M")
R = TypeVar("R")
Answer = TypeVar("Answer", bound=Decision | bool | Awaitable[Decision | bool | None] | None)
Lifespan: TypeAlias = Callable[[], AbstractContextManager[R] | AbstractAsyncContextManager[R]]
Gate: TypeAlias = Callable[[], bool | Awaitable[bool]] | Callable[[R], bool | Awaitable[bool]]

_LONGEST_DEDUP_KEY = 1024


class Decorator(Protocol[M, R]):
    @overload
    def __call__(
        self, handler: Callable[[M, Lease[R]], Answer], /
    ) -> Callable[[M, Lease[R]], Answer]: ...
    @overload
    def __call__(self, handler: Callable[[M], Answer], /) -> Callable[[M], Answer]: ...


_queues: dict[str, "Queue[Any]"] = {}


def declared_queues() -> dict[str, "Queue[Any]"]:
    """One queue for each key that this process has named."""
    return dict(_queues)


class Queue(Generic[M]):
    """One Redis stream of messages of one type. It connects on first use."""

    def __init__(
        self, key: str, type: TypeForm[M], *, group: str | None = None, url: str | None = None
    ) -> None:
        if not (isinstance(key, str) and key):
            raise ConfigurationError(f"a queue's key must be text such as 'orders', not {key!r}")
        self.key = key
        self._codec: Codec[M] = Codec(type)
        self._url = url
        self._identity = key, url
        self._in_code = self._validated(consumer_group=group)
        _queues.setdefault(key, self)

    def __repr__(self) -> str:
        return f"<Queue {self.key}>"

    def consumer(
        self,
        *,
        processes: int = 1,
        concurrency: int = 1,
        ready: Gate[R] | None = None,
        lifespan: Lifespan[R] | None = None,
        visibility_timeout: Duration | None = None,
        poll_interval: Duration | None = None,
        timeout: Duration | None = None,
        backoff: BackoffPolicy | Duration | None = None,
        max_attempts: int | None = None,
        max_crashes: int = 3,
        max_running: int | None = None,
        rate: str | None = None,
    ) -> Decorator[M, R]:
        """Declare the queue's one handler. docs/handlers.md describes each option."""
        in_code = self._validated(
            consumer_group=self._in_code.consumer_group,
            processes=processes,
            concurrency=concurrency,
            visibility_timeout=visibility_timeout,
            poll_interval=poll_interval,
            timeout=timeout,
            backoff=backoff,
            max_attempts=max_attempts,
            max_crashes=max_crashes,
            max_running=max_running,
            rate=rate,
        )

        def declare(handler: Any, /) -> Any:
            register(Consumer(self, handler, in_code, ready, lifespan))
            _queues[self.key] = self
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
        schedules.declare(self, name, message, cron=cron, every=every, tz=tz, catch_up=catch_up)

    def enqueue(
        self,
        message: M,
        *,
        delay: Duration | None = None,
        at: datetime | None = None,
        dedup: str | None = None,
        dedup_for: Duration | None = None,
    ) -> str:
        """Store a message and return its id, or that of the one which holds the `dedup` key."""
        with tracing.sending(self.key):
            return self._producer.add(self._prepare(message, delay, at, dedup, dedup_for))

    def enqueue_many(
        self, messages: Iterable[M], *, delay: Duration | None = None, at: datetime | None = None
    ) -> list[str]:
        """Store messages in order and return their ids. If one is invalid, none is stored."""
        if isinstance(messages, str | bytes | dict):
            raise InvalidMessageError("enqueue_many takes a list of messages: for one, use enqueue")
        with tracing.sending(self.key):
            return self._producer.add_many([self._prepare(each, delay, at) for each in messages])

    def length(self) -> int:
        """The entries in the stream: ready, running, or waiting for a retry."""
        return self._producer.length()

    def cancel(self, message_id: str) -> bool:
        """Delete a delayed or waiting message. False if it is running or gone."""
        return self._producer.cancel(self._options.consumer_group, message_id)

    async def aenqueue(
        self,
        message: M,
        *,
        delay: Duration | None = None,
        at: datetime | None = None,
        dedup: str | None = None,
        dedup_for: Duration | None = None,
    ) -> str:
        return await self._producer.offload(
            lambda: self.enqueue(message, delay=delay, at=at, dedup=dedup, dedup_for=dedup_for)
        )

    async def aenqueue_many(
        self, messages: Iterable[M], *, delay: Duration | None = None, at: datetime | None = None
    ) -> list[str]:
        return await self._producer.offload(lambda: self.enqueue_many(messages, delay=delay, at=at))

    async def alength(self) -> int:
        return await self._producer.offload(self.length)

    async def acancel(self, message_id: str) -> bool:
        return await self._producer.offload(lambda: self.cancel(message_id))

    @cached_property
    def _options(self) -> QueueOptions:
        return config.current().for_queue(self.key, self._in_code)

    @located_property
    def _producer(self) -> Producer:
        return Producer(locate(config.current(), self._url), keys_of(self.key))

    def _prepare(
        self,
        message: M,
        delay: Duration | None = None,
        at: datetime | None = None,
        dedup: str | None = None,
        dedup_for: Duration | None = None,
    ) -> Outgoing:
        terms = _timing(delay, at) | _deduplication(dedup, dedup_for)
        payload = self._codec.encode(message)
        check_size(payload, self._options.max_payload_size)
        return Outgoing(keys_of(self.key), (b"data", payload, *tracing.context_fields()), terms)

    def _validated(self, **options: Any) -> QueueOverrides:
        try:
            return QueueOverrides(**options)
        except ValidationError as error:
            raise ConfigurationError(f"queue {self.key!r}: {config.explain(error, {})}") from None


def _timing(delay: Duration | None, at: datetime | None) -> dict[str, Any]:
    if at is None:
        millis = 0 if delay is None else to_millis(to_seconds(delay))
        return {"id": uuid.uuid4().hex, "delay": millis} if millis else {}
    if delay is not None:
        raise ValueError("give delay= or at=, not both")
    if not isinstance(at, datetime) or at.utcoffset() is None:
        raise ValueError("at= needs a datetime with a time zone, such as datetime.now(UTC)")
    return {"id": uuid.uuid4().hex, "at": to_millis(at.timestamp())}


def _deduplication(dedup: str | None, dedup_for: Duration | None) -> dict[str, Any]:
    if dedup is None:
        if dedup_for is not None:
            raise ValueError("dedup_for= needs a dedup= key")
        return {}
    if not (isinstance(dedup, str) and 0 < len(dedup.encode()) <= _LONGEST_DEDUP_KEY):
        raise ValueError(f"a dedup key must be text of 1 to {_LONGEST_DEDUP_KEY} bytes")
    return {"dedup": dedup, "keep": to_millis(to_seconds(dedup_for or 0))}
