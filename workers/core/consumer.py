"""A queue's handler, with its options."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from workers.core.callables import accepts
from workers.core.errors import ConfigurationError
from workers.core.settings import FleetSettings, QueueOptions, QueueOverrides
from workers.core.spec import QueueSpec


@dataclass(frozen=True)
class Consumer:
    queue: QueueSpec[Any]
    handler: Callable[..., Any]
    overrides: QueueOverrides
    ready: Callable[..., Any] | None = None
    lifespan: Callable[[], Any] | None = None
    # The keys, in order, of queues that one piece of work passes through under one `max_running`.
    limit_group: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        where = f"queue {self.key!r}"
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
        return settings.for_queue(self.key, self.overrides)
