"""Lets queues share worker processes."""

from collections.abc import Iterable, Sequence
from typing import Any

from pydantic import ValidationError

from workers.api.client import BaseQueue, client_of
from workers.core.errors import ConfigurationError
from workers.core.settings import explain
from workers.core.text import plain
from workers.declarations import pools, registry
from workers.declarations.consumer import Consumer
from workers.declarations.options import FleetSettings, PoolOverrides


class Pool:
    """Queues that share their worker processes and slots. Declare it in a module of the app.

    Each keeps its handler, options, limits, gate, lifespan, pause, dead letters and metrics. A
    worker is recycled, or taken for stalled, by the lowest such limit among its queues.

    Args:
        name: What logs and `status` call it, and the name of its table in the settings.
        queues: The queues, or their keys. A queue is in one pool at most.
        processes: Worker processes in each replica, in the place of the queues' own.
        concurrency: Slots in each process, in the place of the queues' own.
        strict: Whether an earlier queue always goes first. Otherwise they take turns.
    """

    def __init__(
        self,
        name: str,
        queues: Sequence[BaseQueue[Any] | str],
        *,
        processes: int = 1,
        concurrency: int = 1,
        strict: bool = False,
    ) -> None:
        if not (isinstance(name, str) and name):
            raise ConfigurationError(
                f"a pool's name must be text such as 'small', not {name!r:.80}"
            )
        is_list = isinstance(queues, Sequence) and not isinstance(queues, str)
        if not (is_list and queues and all(isinstance(each, BaseQueue | str) for each in queues)):
            raise ConfigurationError(
                f"pool {name!r}: give it a list of queues or of their keys, such as [mail, reports]"
            )
        keys = tuple(each if isinstance(each, str) else each.key for each in queues)
        try:
            overrides = PoolOverrides(
                queues=keys, processes=processes, concurrency=concurrency, strict=strict
            )
        except ValidationError as error:
            raise ConfigurationError(f"pool {name!r}: {explain(error, {})}") from None
        self.name = plain(name)
        """The name that it was given."""
        pools.declare(self.name, overrides)

    def __repr__(self) -> str:
        return f"<Pool {self.name}>"


def consumers_of(given: Iterable[BaseQueue[Any] | Pool], settings: FleetSettings) -> list[Consumer]:
    """Those of these queues and pools, each once."""
    found: list[Consumer] = []
    for each in given:
        if not isinstance(each, Pool):
            found.append(registry.consumer_of(client_of(each).spec))
            continue
        keys = pools.in_force(settings)[each.name].queues or ()
        if not (own := [consumer for consumer in registry.consumers() if consumer.key in keys]):
            raise ConfigurationError(
                f"no queue of the pool {each.name!r} has a consumer: import their handlers first"
            )
        found += own
    return list({consumer.queue.identity: consumer for consumer in found}.values())
