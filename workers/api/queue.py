"""A named, typed queue: its producer side, and the declaration of its consumer."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Any, Protocol, TypeAlias, TypeVar, Unpack, overload

from typing_extensions import TypeForm

from workers.api import stand_in
from workers.api.client import BaseQueue
from workers.api.lease import Lease
from workers.api.prepared import Prepared
from workers.api.schedules import Schedules, declare_schedule
from workers.core.callables import known
from workers.core.codec import Codec
from workers.core.errors import ConfigurationError, InvalidMessageError
from workers.core.settlement import Decision
from workers.core.text import plain
from workers.core.units import Duration
from workers.declarations import registry
from workers.declarations.consumer import Consumer
from workers.declarations.options import ConsumerOptions
from workers.declarations.queue_spec import QueueSpec
from workers.features.options import BatchOptions, EnqueueOptions, to_metadata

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
        overlap: bool = True,
    ) -> None:
        """Enqueue `message` once for each tick, however many replicas run.

        Declare it in a module of the app: in a view or a handler, use `schedules.set`. A new
        schedule, or one whose rule has changed, waits for its next tick. While a deploy runs two
        rules both tick, and a tick that is in both fires once.

        Args:
            name: Unique in the queue. Renaming a schedule makes it a new one.
            message: A message, or a prepared one of this queue, such as `task.prepare(...)`. Its
                options apply at each tick, and `at` is refused.
            cron: Minute, hour, day, month and weekday as in Debian's cron, with an optional field
                for seconds in front. Or `@hourly`, `@daily`, `@midnight`, `@weekly`, `@monthly`,
                `@yearly` or `@annually`.
            every: A period of at least 10 ms, counted from the Unix epoch.
            tz: The IANA time zone of `cron`. A time that daylight saving skips fires when the gap
                ends, and one that it repeats fires the first time. A rule with seconds, or whose
                minute or hour begins with `*`, follows the wall clock instead.
            catch_up: Whether missed ticks produce one message, or none. A tick is missed if no
                replica enqueues it within 5 s. After 30 days of those, the schedule is new.
            overlap: If false, a tick is skipped while the last one's message has not ended: while
                it waits, runs or is to be retried.

        Raises:
            ConfigurationError: An argument is wrong. Or it is called in a web request, in a
                handler or after the queue's worker has started, where it would never fire.
        """
        declare_schedule(self._client, name, message, cron, every, tz, catch_up, overlap)

    @property
    def schedules(self) -> Schedules[M]:
        """Set, list, pause and run the queue's schedules while the app runs."""
        return Schedules(self._client)

    def length(self) -> int:
        """Count the messages that are ready, running or waiting for a retry."""
        if stand_in.current:
            return stand_in.current.length(self._client)
        return self._client.producer.length()

    def cancel(self, message_id: str, *, running: bool = False, force: bool = False) -> bool:
        """Delete a message that is delayed, ready or waiting for a retry. Returns whether it did.

        A message that a worker has claimed and not started does not start once this has returned,
        which makes that call take about 60 ms.

        Args:
            message_id: What `enqueue` returned.
            running: Reach a running message too. `lease.cancelled` becomes true within a second,
                and an async handler gets `CancelledError`. A sync one is not interrupted. The run's
                result and follow-ups are dropped, and it is never delivered again. Its slot,
                debounce key, partition and place under `max_running` are freed when it has ended.
            force: As `running`, and also raise a `BaseException` in a sync handler, as
                `soft_timeout` would. A handler that still runs 2 s later is stopped as by
                `timeout`. It may follow a cancel that the handler has ignored.
        """
        if stand_in.current:
            return stand_in.current.cancel(self._client, message_id, running=running or force)
        group, producer = self._client.options.consumer_group, self._client.producer
        return producer.cancel(group, plain(message_id), running=running or force, force=force)

    async def alength(self) -> int:
        """The same as `length`, for async code."""
        return await self._client.offload(self.length)

    async def acancel(self, message_id: str, *, running: bool = False, force: bool = False) -> bool:
        """The same as `cancel`, for async code."""
        return await self._client.offload(
            lambda: self.cancel(message_id, running=running, force=force)
        )


class Queue(AnyQueue[M]):
    """One Redis stream of messages of one type, with one handler.

    Declaring it needs neither Redis nor a handler: it connects on first use, in each process.
    Several objects may have one key, if only one has a handler.

    Args:
        key: The name of the stream.
        type: Anything that pydantic can validate. `str` and `bytes` are stored as they are, and all
            else as JSON.
        group: The consumer group, in the place of the setting.
        url: The Redis server, in the place of the setting.
    """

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
        """Declare the queue's handler, a function of `(message)` or `(message, lease)`.

        The decorator returns the function unchanged. A `def` runs on threads. An `async def` runs
        as tasks on one event loop, of the policy that the app's import has set. From Python 3.12
        those start eagerly, unless the app has set a task factory.

        Args:
            ready: A readiness gate: a sync or async function of `()` or `(resources)`. While it
                returns false or raises, the worker starts nothing. One that hangs is logged after
                `warn_timeout`, and has its worker replaced after `stall_timeout`. A message that
                waits behind it is given back after the visibility timeout.
            lifespan: Returns a sync or async context manager, which yields `lease.resources`. Each
                worker enters it after the fork, and leaves it after its last lease. If a task group
                in it fails, the worker drains and is replaced. At concurrency 1 it shares a thread
                with the gate and a sync handler.
            around: Hooks, outermost first: functions of `(message, lease)` that return a context
                manager to enter around each run. A hook cannot suppress the handler's exception,
                and its own fails the run. An async hook needs an async handler. None runs for a
                direct call, or for a message that cannot be decoded.
            **options: The consumer options, such as `processes`, `concurrency`, `timeout`,
                `backoff`, `max_attempts`, `max_running`, `rate` and `ordered`.
        """
        spec = self._client.spec
        overrides = spec.overrides(**known(options, ConsumerOptions))

        def declare(handler: Any, /) -> Any:
            if handler is None:
                raise ConfigurationError(f"queue {self.key!r}: a handler must be a function")
            registry.add_consumer(Consumer(spec, handler, overrides, ready, lifespan, around))
            return handler

        return declare

    def prepare(self, message: M, **options: Unpack[EnqueueOptions]) -> Prepared:
        """Check a message now, to be enqueued later with these enqueue options."""
        return Prepared(self, self._client.envelope(message, to_metadata(options)))

    def enqueue(self, message: M, **options: Unpack[EnqueueOptions]) -> str:
        """Store a message and return its id, an opaque string.

        Args:
            message: It arrives equal to this, or is refused.
            **options: The enqueue options: `id`, `delay`, `at`, `expires`, `headers`, `partition`,
                `priority`, `dedup`, `dedup_for`, `debounce` and `debounce_max`.

        Raises:
            InvalidMessageError: It does not fit the queue's type or limits.
            RedisUnavailableError: Redis cannot be reached. Nothing was stored, unless this is a
                `ReplyLostError`.
            RedisFullError: Redis is at `maxmemory`.
        """
        return self._client.enqueue(message, to_metadata(options))

    def enqueue_many(self, messages: Iterable[M], **options: Unpack[BatchOptions]) -> list[str]:
        """Store messages in order and return their ids. If one is invalid, none is stored.

        It takes the enqueue options, but for `id` and those of dedup and debounce. Past 32 MiB, the
        checked messages wait in a temporary file. If Redis fails partway, a note on the error says
        which positions are stored, as for `enqueue_all`.
        """
        return self._client.enqueue_many(_many(messages), to_metadata(options, BatchOptions))

    async def aenqueue(self, message: M, **options: Unpack[EnqueueOptions]) -> str:
        """The same as `enqueue`, for async code.

        Concurrent calls share round trips, and may be stored in any order. A call that is cancelled
        may still have stored its message.
        """
        return await self._client.aenqueue(message, to_metadata(options))

    async def aenqueue_many(
        self, messages: Iterable[M], **options: Unpack[BatchOptions]
    ) -> list[str]:
        """The same as `enqueue_many`, for async code."""
        return await self._client.aenqueue_many(_many(messages), to_metadata(options, BatchOptions))


def _many(messages: Iterable[M]) -> Iterable[M]:
    if isinstance(messages, str | bytes | dict):
        raise InvalidMessageError("enqueue_many takes a list of messages: for one, use enqueue")
    return messages
