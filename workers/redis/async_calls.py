"""Sends an event loop's enqueues to one server, on threads.

Calls that find every round trip taken share the next one, so a burst costs few hand-offs.
"""

import asyncio
import copy
import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

from workers.core.clock import monotonic
from workers.core.errors import RedisUnavailableError
from workers.redis.scripts import Command
from workers.redis.transport import pack

MAX_ROUND_TRIPS = 4
_MOST_CALLS, _MOST_BYTES = 1000, 4 * 1024 * 1024


class Sender(Protocol):
    """What these calls need of the pool that holds them."""

    def enqueue(self, commands: Sequence[Command]) -> list[Any]: ...
    def is_overdue(self, queued_at: float) -> bool: ...
    def no_turn(self) -> RedisUnavailableError: ...


class _Call(NamedTuple):
    command: Command
    size: int
    queued_at: float
    reply: asyncio.Future[Any]


class AsyncCalls:
    """No caller drives a round trip, so cancelling one leaves the others their replies."""

    def __init__(self, pool: Sender, threads: Executor, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self._pool = pool
        self._threads = threads
        self._waiting: deque[_Call] = deque()
        self._round_trips = 0

    def call(self, command: Command) -> asyncio.Future[Any]:
        """Calls that overlap may run in any order."""
        reply = self.loop.create_future()
        self._waiting.append(_Call(command, len(pack(command)), monotonic(), reply))
        self._send_next()
        return reply

    def _send_next(self) -> None:
        if self._round_trips < MAX_ROUND_TRIPS and (calls := self._take()):
            self._round_trips += 1
            once = threading.Lock()  # a `submit` that raises may still have queued its work
            try:
                self._threads.submit(self._send, calls, once)
            except RuntimeError:  # no thread can be started, as when Python is exiting
                self._send(calls, once)

    def _take(self) -> list[_Call]:
        calls, size = list[_Call](), 0
        while self._waiting and len(calls) < _MOST_CALLS and size < _MOST_BYTES:
            call = self._waiting.popleft()
            if self._pool.is_overdue(call.queued_at):
                _answer(call, self._pool.no_turn())
            elif not call.reply.cancelled():
                calls.append(call)
                size += call.size
        return calls

    def _send(self, calls: list[_Call], once: threading.Lock) -> None:
        if not once.acquire(blocking=False):
            return
        try:
            if self._pool.is_overdue(calls[-1].queued_at):  # behind those of other loops
                raise self._pool.no_turn()
            replies = self._pool.enqueue([call.command for call in calls])
        except Exception as error:
            replies = [error] * len(calls)
        with suppress(RuntimeError):  # the loop has been closed
            self.loop.call_soon_threadsafe(self._finish, calls, replies)

    def _finish(self, calls: list[_Call], replies: list[Any]) -> None:
        for call, reply in zip(calls, replies, strict=True):
            _answer(call, reply)
        self._round_trips -= 1
        self._send_next()


def _answer(call: _Call, reply: object) -> None:
    if call.reply.done():
        return
    if isinstance(reply, BaseException):
        error = copy.copy(reply)  # each caller adds a traceback and notes of its own
        error.__cause__ = reply.__cause__
        call.reply.set_exception(error)
    else:
        call.reply.set_result(reply)
