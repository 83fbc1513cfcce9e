"""Sends an event loop's enqueues to one server. Those that wait share the next round trip.

The loop's own connection goes where the pool's last went. For all that is rare and slow, a thread
borrows one of the pool's: to find the primary, to renew a login, and to deal with a refusal. So
there is one policy for those, in `Connection`.
"""

import asyncio
import copy
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Protocol, TypeVar

from workers.core.clock import monotonic
from workers.core.errors import RedisUnavailableError, WorkqueueError
from workers.redis import replication
from workers.redis.address import Address
from workers.redis.async_transport import AsyncTransport
from workers.redis.connection import Connection, Route, lost
from workers.redis.scripts import Command
from workers.redis.transport import Refusal, pack

PRODUCER = "wq-producer"
# A loop borrows this often before it connects. Many last for one request, and would pay more for
# the handshake than for all their calls.
BORROWINGS = 8
_MOST_CALLS, _MOST_BYTES = 1000, 256 * 1024
# Redis may hang up in the middle of a larger request, and asyncio would drop the reason.
_LARGEST_ON_THE_LOOP = 1024 * 1024

T = TypeVar("T")
Step = Callable[[Connection], list[Any]]


class Lender(Protocol):
    """What these calls need of the pool that holds them."""

    address: Address

    def is_check_due(self) -> bool: ...
    def checked_enqueue(self, connection: Connection, commands: Sequence[Command]) -> list[Any]: ...
    def round_trip(self, step: Step) -> list[Any]: ...
    def aside(self, call: Callable[[], T], queued_at: float) -> asyncio.Future[T]: ...
    def note(self, began_at: float, *, has_failed: bool) -> None: ...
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
        self._sender: asyncio.Task[None] | None = None
        self._route: Route | None = None
        self._transport: AsyncTransport | None = None
        self._borrowed = 0

    def call(self, command: Command) -> asyncio.Future[Any]:
        """Calls that overlap may run in any order."""
        reply = self.loop.create_future()
        self._waiting.append(_Call(command, pack(command), monotonic(), reply))
        self._start()
        return reply

    def _start(self, _: object = None) -> None:
        """Also when the sender ends, since an app may cancel every task but those that wait."""
        is_sending = self._sender and not self._sender.done()
        if not is_sending and not all(call.reply.done() for call in self._waiting):
            self._sender = self.loop.create_task(self._send_all(), name="workqueue-send")
            self._sender.add_done_callback(self._start)

    async def _send_all(self) -> None:
        while self._waiting:
            transport = await self._own_transport()
            if not (calls := self._take()):
                return
            try:
                replies = await (self._send(transport, calls) if transport else self._borrow(calls))
            except Exception as error:
                replies = [error] * len(calls)
            except asyncio.CancelledError:
                for call in calls:
                    _answer(call, lost(self._pool.address, "its task was cancelled"))
                raise
            for call, reply in zip(calls, replies, strict=True):
                _answer(call, reply)

    def _take(self) -> list[_Call]:
        calls, size = list[_Call](), 0
        while self._waiting and len(calls) < _MOST_CALLS and size < _MOST_BYTES:
            call = self._waiting.popleft()
            if self._pool.is_overdue(call.queued_at):
                _answer(call, self._pool.no_turn())
            elif not call.reply.cancelled():
                calls.append(call)
                size += len(call.packed)
        return calls

    async def _own_transport(self) -> AsyncTransport | None:
        """None while the pool must find the way first."""
        route = self._route
        if not route or monotonic() >= route.holds_until or self._pool.is_check_due():
            return None
        if (old := self._transport) and not (old.route == route and old.is_usable()):
            self._transport, self._borrowed = None, 0
            await old.close()
        elif not old and self._borrowed >= BORROWINGS:
            self._borrowed = 0
            with suppress(Exception):  # the pool will explain it, or may have a connection open
                new = await self._pool.aside(lambda: AsyncTransport(route), monotonic())
                options = self._pool.address.options
                await new.connect(options.get("socket_connect_timeout", route.timeout), PRODUCER)
                self._transport = new
                return await self._own_transport()  # the route may have lapsed meanwhile
        return self._transport

    async def _send(self, transport: AsyncTransport, calls: list[_Call]) -> list[Any]:
        if len(calls[-1].packed) + _MOST_BYTES > _LARGEST_ON_THE_LOOP:
            return await self._borrow(calls)
        address, began_at = self._pool.address, monotonic()
        commands = [call.command for call in calls]
        confirmation = replication.confirmation(address, commands)
        packed = [*(call.packed for call in calls), *map(pack, confirmation)]
        try:
            answers = await transport.ask(packed, address.replication_timeout)
        except OSError as error:
            self._pool.note(began_at, has_failed=True)
            raise lost(address, error) from None
        replies = replication.confirmed(address, answers, confirmation)
        if not any(isinstance(reply, Exception) for reply in replies):
            self._pool.note(began_at, has_failed=False)
            return replies
        await transport.close()  # it may lead to a primary that has been replaced
        try:
            return await self._lent(lambda lent: lent.conclude(commands, answers), monotonic())
        except WorkqueueError as error:
            return [error if isinstance(reply, Refusal) else reply for reply in replies]

    async def _borrow(self, calls: list[_Call]) -> list[Any]:
        pool, commands = self._pool, [call.command for call in calls]
        self._borrowed += 1
        return await self._lent(
            lambda lent: pool.checked_enqueue(lent, commands), calls[-1].queued_at
        )

    def _lent(self, step: Step, queued_at: float) -> asyncio.Future[list[Any]]:
        def take_step(connection: Connection) -> list[Any]:
            replies = step(connection)
            self._route = connection.route
            return replies

        self._route = None
        return self._pool.aside(lambda: self._pool.round_trip(take_step), queued_at)


def _answer(call: _Call, reply: object) -> None:
    if call.reply.done():
        return
    if isinstance(reply, BaseException):
        error = copy.copy(reply)  # each caller adds a traceback and notes of its own
        error.__cause__ = reply.__cause__
        call.reply.set_exception(error)
    else:
        call.reply.set_result(reply)
