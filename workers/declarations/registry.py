"""The queues and consumers that this process has declared."""

from typing import Any

from workers.core.errors import ConfigurationError
from workers.core.modules import refuse_a_second_import
from workers.declarations.consumer import Consumer
from workers.declarations.queue_spec import QueueSpec

# One spec for each key: the consumer's if there is one, and otherwise the first.
_queues: dict[str, QueueSpec[Any]] = {}
_consumers: dict[object, Consumer] = {}


def add_queue(queue: QueueSpec[Any]) -> None:
    _queues.setdefault(queue.key, queue)


def before_reload(consumer: Consumer) -> Consumer | None:
    """The queue's consumer, if an earlier run of the same module declared it."""
    first = _consumers.get(consumer.queue.identity)
    return first if first and consumer.origin.is_reload_of(first.origin) else None


def add_consumer(consumer: Consumer) -> None:
    if (first := _consumers.get(consumer.queue.identity)) and not before_reload(consumer):
        refuse_a_second_import()
        name = getattr(first.handler, "__qualname__", first.handler or "a TaskQueue")
        raise ConfigurationError(
            f"queue {consumer.key!r} already has a consumer, {name}: "
            "a queue has one handler, so give the second a queue of its own"
        )
    _consumers[consumer.queue.identity] = consumer
    _queues[consumer.key] = consumer.queue


def queues() -> dict[str, QueueSpec[Any]]:
    return dict(_queues)


def consumers() -> list[Consumer]:
    return list(_consumers.values())


def consumer_of(queue: QueueSpec[Any]) -> Consumer:
    if queue.identity not in _consumers:
        raise ConfigurationError(
            f"queue {queue.key!r} has no consumer: use @queue.consumer() or @queue.task"
        )
    return _consumers[queue.identity]
