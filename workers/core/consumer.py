"""A handler with its options, and the register of those that this process has declared."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from workers.core.errors import ConfigurationError
from workers.core.settings import FleetSettings, QueueOptions, QueueOverrides

if TYPE_CHECKING:
    from workers.queue import Queue


@dataclass(frozen=True)
class Consumer:
    queue: "Queue[Any]"
    handler: Callable[..., Any]
    in_code: QueueOverrides
    ready: Callable[..., Any] | None = None
    lifespan: Callable[[], Any] | None = None
    # For work that goes on in a second queue: the entries of `downstream` count toward this
    # queue's `max_running`, and an ack wakes the workers of `upstream`, which may now have room.
    downstream: str | None = None
    upstream: str | None = None

    def __post_init__(self) -> None:
        where = f"queue {self.queue.key!r}"
        if not (accepts(self.handler, 2) or accepts(self.handler, 1)):
            raise ConfigurationError(f"{where}: a handler takes (message, lease) or (message)")
        if inspect.isgeneratorfunction(self.handler) or inspect.isasyncgenfunction(self.handler):
            raise ConfigurationError(f"{where}: a handler must return its decision, not yield")
        if self.ready is not None and not (accepts(self.ready, 0) or accepts(self.ready, 1)):
            raise ConfigurationError(f"{where}: ready must be a function of () or (resources)")
        if self.lifespan is not None and not accepts(self.lifespan, 0):
            raise ConfigurationError(f"{where}: lifespan must be () -> context manager")

    @property
    def key(self) -> str:
        return self.queue.key

    def options(self, settings: FleetSettings) -> QueueOptions:
        return settings.for_queue(self.key, self.in_code)


def accepts(function: Callable[..., Any], arguments: int) -> bool:
    try:
        inspect.signature(function).bind(*range(arguments))
    except TypeError:
        return False
    except ValueError:  # a built-in without a signature: assume that it needs no more
        return arguments < 2
    return True


def is_async(function: Callable[..., Any]) -> bool:
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


_consumers: dict[tuple[str, str | None], Consumer] = {}


def register(consumer: Consumer) -> None:
    first = _consumers.setdefault(consumer.queue._identity, consumer)
    if first is not consumer:
        name = getattr(first.handler, "__qualname__", first.handler)
        raise ConfigurationError(
            f"queue {consumer.key!r} already has a consumer, {name}: "
            "a queue has one handler, so give the second a queue of its own"
        )


def consumer_of(queue: "Queue[Any]") -> Consumer:
    try:
        return _consumers[queue._identity]
    except KeyError:
        raise ConfigurationError(
            f"queue {queue.key!r} has no consumer: decorate a handler with @queue.consumer()"
        ) from None


def declared_consumers() -> list[Consumer]:
    return list(_consumers.values())
