"""The base of all that reaches a queue through the process's pool."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from workers.broker.keys import QueueKeys
from workers.broker.scripts import Script
from workers.broker.server.eviction import EvictionWatch
from workers.redis.address import Address
from workers.redis.connection import unless_refused
from workers.redis.pool import Pool, pool_for
from workers.redis.scripts import Command

T = TypeVar("T")


class Pooled:
    """Sends one queue's commands, each on a connection borrowed for the round trip."""

    def __init__(self, address: Address, keys: QueueKeys, group: str = "") -> None:
        self.address = address
        self.keys = keys
        self.group = group
        self.server = address, keys.slot if address.topology == "cluster" else None

    def run(self, script: Script[T]) -> T:
        return cast(T, self.call(script.on(self.keys, self.group)))

    def call(self, command: Command) -> Any:
        return unless_refused(self.attempt([command]))[0]

    def attempt(self, commands: Sequence[Command]) -> list[Any]:
        return self._pool().attempt(commands)

    def store(self, script: Script[T]) -> T:
        """Like `run`, for a script that enqueues."""
        return cast(T, unless_refused(self.enqueue([script.on(self.keys, self.group)]))[0])

    def enqueue(self, commands: Sequence[Command]) -> list[Any]:
        """Like `attempt`, for commands that enqueue, which need a server that will keep it."""
        return self._pool().enqueue(commands)

    def aenqueue(self, command: Command) -> asyncio.Future[Any]:
        """Like `enqueue`, for async code and one command. A refusal is raised."""
        return self._pool().async_calls().call(command)

    async def offload(self, call: Callable[[], T]) -> T:
        """Run a blocking call to this server without blocking the event loop."""
        return await self._pool().offload(call)

    def keep_to_one_connection(self) -> None:
        """From now on this process's threads take turns at this server."""
        self._pool().limit = 1

    def _pool(self) -> Pool:
        return pool_for(self.server, EvictionWatch)
