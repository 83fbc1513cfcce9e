"""One connection of redis.asyncio, for one event loop. It never reconnects, and never resends."""

import asyncio
import os
import select
import socket
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import redis.asyncio

from workers.core.clock import monotonic
from workers.redis import sockets
from workers.redis.connection import LONGEST_IDLE, Route
from workers.redis.scripts import Command
from workers.redis.transport import COMMON, Refusal, faults, log_in, pack

# A forked child must never collect one. That would close it, in the selector of its parent's loop.
_open: set[Any] = set()


class _Parser(redis.asyncio.connection.DefaultParser):  # type: ignore[misc,valid-type]
    parse_error = Refusal


class AsyncTransport:
    """A network fault is an OSError. It closes itself after any exception, and with its loop."""

    _stream: asyncio.WriteTransport | None = None

    def __init__(self, route: Route) -> None:
        """Not for the loop's thread: with TLS, it reads every certificate that is trusted."""
        self.route = route
        self._pid = os.getpid()
        self._used_at = monotonic()
        own = {"socket_timeout": None, "socket_connect_timeout": None, "parser_class": _Parser}
        kind = sockets.ASYNC[route.kind]
        self._redis = kind(redis_connect_func=_log_in, **COMMON, **own, **route.options)
        if isinstance(self._redis, redis.asyncio.SSLConnection):
            self._redis.ssl_context.get()

    async def connect(self, timeout: float, name: str) -> None:
        async with self._within(timeout):
            await self._redis.connect()
        _open.add(self._redis)
        self._loop = asyncio.get_running_loop()
        self._stream = sockets.stream_of(self._redis)
        self._socket = self._stream.get_extra_info("socket")
        self._keeper = _closed_with_the_loop(self._redis, self._stream, self._pid)
        await anext(self._keeper)
        naming: Command = "CLIENT", "SETNAME", name
        (reply,) = await self.ask([pack(naming)])
        if isinstance(reply, Refusal) and reply.is_of_the_connection:
            await self.close()
            raise reply

    async def ask(self, packed: list[bytes], blocks_for: float = 0) -> list[Any]:
        """One round trip. A Refusal takes the place of its command's reply."""
        self._used_at = monotonic()
        replies = []
        async with self._within(self.route.timeout + blocks_for):
            await self._redis.send_packed_command(b"".join(packed))
            for _ in packed:
                try:
                    replies.append(await self._redis.read_response(disconnect_on_error=False))
                except Refusal as refusal:
                    replies.append(refusal.with_traceback(None))
        return replies

    def is_usable(self) -> bool:
        """It asks the socket, since a loop that was stopped or busy has not seen a hang-up."""
        if not self._stream or self._stream.is_closing():
            return False
        poll = select.poll()
        poll.register(self._socket.fileno(), select.POLLIN)
        return not poll.poll(0) and monotonic() - self._used_at < LONGEST_IDLE

    async def close(self) -> None:
        await (self._keeper.aclose() if self._stream else self._redis.disconnect(nowait=True))

    def __del__(self) -> None:
        """A loop that was closed without warning can no longer hang up."""
        if self._stream and self._pid == os.getpid():
            _open.discard(self._redis)
            with suppress(OSError, TypeError):  # uvloop refuses, and has closed it
                self._socket.shutdown(socket.SHUT_RDWR)
            if self._loop.is_closed():
                with suppress(RuntimeError):  # or redis-py would try it, and print the error
                    self._stream.close()

    @asynccontextmanager
    async def _within(self, seconds: float) -> AsyncIterator[None]:
        """The time runs in two halves, so that a loop that was held up still reads what came."""
        loop, half = asyncio.get_running_loop(), seconds / 2
        try:
            async with asyncio.timeout(None) as deadline:
                timer = loop.call_later(half, lambda: deadline.reschedule(loop.time() + half))
                try:
                    with faults():
                        yield
                finally:
                    timer.cancel()
        except (Exception, asyncio.CancelledError) as error:
            await self.close()
            if isinstance(error, TimeoutError):
                raise TimeoutError("timed out") from None
            raise


async def _log_in(connection: Any) -> None:
    await log_in(connection)


async def _closed_with_the_loop(
    connection: Any, stream: asyncio.WriteTransport, pid: int
) -> AsyncGenerator[None, None]:
    """A loop closes its generators as it ends. A task would keep waiting whoever joins them all."""
    try:
        yield
    finally:
        if pid == os.getpid():
            if not stream.is_closing():
                stream.abort()  # or it would go on sending what has been given up
            await connection.disconnect(nowait=True)
