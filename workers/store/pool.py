"""Connections that a process shares among its threads, for all that is not a worker's own."""

import os
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias, TypeVar

from workers.store import offload
from workers.store.address import Address
from workers.store.connection import Connection, unless_refused
from workers.store.keys import QueueKeys
from workers.store.scripts import Command, script

T = TypeVar("T")
_Server: TypeAlias = tuple[Address, int | None]

_idle: defaultdict[_Server, deque[Connection]] = defaultdict(deque)
_turns: dict[_Server, AbstractContextManager[object]] = {}
_NO_TURNS = nullcontext()
# A child must not speak on its parent's sockets. redis-py closes them without a shutdown.
os.register_at_fork(after_in_child=_idle.clear)


def close_idle(address: Address) -> None:
    """Let go of a single server that is gone for good."""
    for connection in _idle.pop((address, None), ()):
        connection.close()


class Pooled:
    """Sends one queue's commands, each on a connection borrowed for the round trip."""

    def __init__(self, address: Address, keys: QueueKeys) -> None:
        self.address = address
        self.keys = keys
        self.server = address, keys.slot if address.topology == "cluster" else None

    def run(self, script_name: str, /, *binary: bytes | int, **named: object) -> Any:
        return self.call(script(script_name, self.keys, *binary, **named))

    def call(self, command: Command) -> Any:
        return unless_refused(self.attempt([command]))[0]

    def attempt(self, commands: Sequence[Command]) -> list[Any]:
        with _turns.get(self.server, _NO_TURNS):
            connection = self._borrow()
            try:
                return connection.attempt(commands)
            finally:
                _idle[self.server].append(connection)

    async def offload(self, call: Callable[[], T]) -> T:
        """Run a blocking call to this server without blocking the event loop."""
        return await offload.run(call)

    def keep_to_one_connection(self) -> None:
        """From now on all threads take turns at this server. Not for a process that forks."""
        _turns[self.server] = threading.Lock()

    def _borrow(self) -> Connection:
        try:
            return _idle[self.server].pop()
        except IndexError:
            return Connection(self.address, "wq-producer")
