"""Sends an event loop's enqueues to one server, with no thread where none is needed.

The loop itself uses a pooled connection that is open and logged in. All that could block, such as
connecting or following a redirect, is left to the pool's threads. Calls that find every round trip
taken share the next one.
"""

import asyncio
import copy
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

from workers.core.clock import monotonic
from workers.core.errors import RedisUnavailableError
from workers.store import replication
from workers.store.connection import Connection
from workers.store.scripts import Command
from workers.store.spool import batched
from workers.store.transport import Refusal, pack

T = TypeVar("T")

MAX_ROUND_TRIPS = 4


class Lender(Protocol):
    """What these calls need of the pool that holds them."""

    def lend(self, loop: asyncio.AbstractEventLoop) -> Connection | None: ...
    def take_back(self, connection: Connection, began_at: float, replies: list[Any]) -> None: ...
    def enqueue(self, commands: Sequence[Command]) -> list[Any]: ...
    def offload(self, call: Callable[[], T], queued_at: float) -> asyncio.Future[T]: ...
    def is_overdue(self, queued_at: float) -> bool: ...
    def no_turn(self) -> RedisUnavailableError: ...


class _Call(NamedTuple):
    command: Command
    packed: bytes
    queued_at: float
    reply: asyncio.Future[Any]


class AsyncCalls:
    """No caller drives a round trip, so cancelling one leaves the others their replies."""

    def __init__(self, pool: Lender, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self._pool = pool
        self._waiting: deque[_Call] = deque()
        self._round_trips = 0

    def call(self, command: Command) -> asyncio.Future[Any]:
        """Calls that overlap may run in any order."""
        call = _Call(command, pack(command), monotonic(), self.loop.create_future())
        if self._round_trips < MAX_ROUND_TRIPS:
            self._round_trips += 1
            self._send([call])
        else:
            self._waiting.append(call)
        return call.reply

    def _send(self, calls: list[_Call]) -> None:
        if connection := self._pool.lend(self.loop):
            on_end = partial(self._after_loop, calls, connection, monotonic())
            _Driver(self.loop, connection, calls, on_end).advance()
        else:
            self._send_by_thread(calls)

    def _after_loop(
        self, calls: list[_Call], connection: Connection, began_at: float, replies: list[Any]
    ) -> None:
        self._pool.take_back(connection, began_at, replies)
        not_run = []
        for call, reply in zip(calls, replies, strict=True):
            if isinstance(reply, Refusal):
                not_run.append(call)
            else:
                _answer(call, reply)
        if not_run:
            self._send_by_thread(not_run)
        else:
            self._send_next()

    def _send_by_thread(self, calls: list[_Call]) -> None:
        attempt = partial(self._pool.enqueue, [call.command for call in calls])
        try:
            outcome = self._pool.offload(attempt, calls[-1].queued_at)
        except RuntimeError as error:  # no thread can be started
            outcome = self.loop.create_future()
            outcome.set_exception(error)
        outcome.add_done_callback(partial(self._after_thread, calls))

    def _after_thread(self, calls: list[_Call], outcome: asyncio.Future[list[Any]]) -> None:
        error = outcome.exception()
        replies = [error] * len(calls) if error else outcome.result()
        for call, reply in zip(calls, replies, strict=True):
            _answer(call, reply)
        self._send_next()

    def _send_next(self) -> None:
        if self._waiting and (calls := next(batched(self._take(), _size_of), None)):
            self._send(calls)
        else:
            self._round_trips -= 1

    def _take(self) -> Iterator[_Call]:
        while self._waiting:
            call = self._waiting.popleft()
            if self._pool.is_overdue(call.queued_at):
                _answer(call, self._pool.no_turn())
            elif not call.reply.cancelled():
                yield call


class _Driver:
    """Advances a round trip whenever its socket is ready. `on_end` gets each reply or error."""

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        connection: Connection,
        calls: list[_Call],
        on_end: Callable[[list[Any]], None],
    ) -> None:
        self._loop = loop
        self._connection = connection
        self._count = len(calls)
        self._on_end = on_end
        commands, packed = [call.command for call in calls], [call.packed for call in calls]
        self._confirmation = replication.confirmation(connection.address, commands)
        self._timeout = connection.timeout + connection.address.replication_timeout
        self._round_trip = connection.begin([*packed, *map(pack, self._confirmation)])

    def advance(self, is_late: bool = False) -> None:
        """It looks once more when it is late, since the loop may have been the slow one."""
        try:
            if (replies := self._round_trip.advance()) is not None:
                replies = self._connection.conclude(replies, self._confirmation)
            elif is_late:
                raise TimeoutError("timed out")
            else:
                self._wait()
                return
        except Exception as error:
            replies = [self._connection.give_up(error)] * self._count
        self._on_end(replies)

    def _wait(self) -> None:
        loop = self._loop
        if self._round_trip.is_sending:
            watch, self._unwatch = loop.add_writer, loop.remove_writer
        else:
            watch, self._unwatch = loop.add_reader, loop.remove_reader
        watch(self._round_trip.descriptor, self._wake, False)
        self._timer = loop.call_later(self._timeout, self._wake, True)

    def _wake(self, is_late: bool) -> None:
        self._unwatch(self._round_trip.descriptor)
        self._timer.cancel()
        self.advance(is_late)


def _size_of(call: _Call) -> int:
    return len(call.packed)


def _answer(call: _Call, reply: object) -> None:
    if call.reply.done():
        return
    if isinstance(reply, BaseException):
        error = copy.copy(reply)  # each caller adds a traceback and notes of its own
        error.__cause__ = reply.__cause__
        call.reply.set_exception(error)
    else:
        call.reply.set_result(reply)
