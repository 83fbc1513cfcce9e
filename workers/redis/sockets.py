"""redis-py's connection classes, and all that we do with names of theirs that are not public.

It has no public way to stop reading a reply at a size, to read why a server hung up during a
write, to expect another name in a certificate than the host dialled, or to see an asyncio socket.
"""

import asyncio
import math
import socket
import ssl
from contextlib import suppress
from typing import Any

import redis
import redis.asyncio


class Overflow(Exception):
    """More bytes came than the caller allowed."""


class _Socket:
    """Stands in for the socket that redis-py opened."""

    def __init__(self, opened: socket.socket) -> None:
        self.allowance = math.inf
        self._opened = opened

    def __getattr__(self, name: str) -> Any:
        return getattr(self._opened, name)

    def recv_into(self, *args: Any) -> int:
        size = self._opened.recv_into(*args)
        self.allowance -= size
        if self.allowance < 0:
            raise Overflow
        return size

    def sendall(self, data: bytes) -> None:
        """A hang-up is left for the next read to find, since the server may have said why."""
        with suppress(BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):
            self._opened.sendall(data)


class _Limited(redis.connection.AbstractConnection):
    patience: float | None = None
    """How long a reply may take to begin, if not `socket_timeout`, which is fixed at connect."""

    def read_response(self, *args: Any, **options: Any) -> Any:
        if self.patience and self.is_silent_for(self.patience):
            raise redis.TimeoutError
        return super().read_response(*args, **options)

    def is_silent_for(self, seconds: float) -> bool:
        with suppress(redis.ConnectionError):  # replies may have come before the hang-up
            return not self.can_read(seconds)
        return False

    def _connect(self) -> _Socket:
        self.socket = _Socket(super()._connect())  # type: ignore[safe-super,no-untyped-call]
        self.socket.settimeout(self.socket_timeout)
        return self.socket


class _Dialling(redis.Connection):
    """Connects to `dial`, which leaves `host` to be the name that the certificate must hold."""

    def __init__(self, dial: str, **options: Any) -> None:
        super().__init__(**options)  # type: ignore[no-untyped-call]
        self._dial = dial

    def _connect(self) -> Any:
        name, self.host = self.host, self._dial
        try:
            opened = super()._connect()  # type: ignore[no-untyped-call]
        finally:
            self.host = name
        opened.settimeout(self.socket_connect_timeout)  # for the handshake, on older versions too
        return opened


class Tcp(_Limited, redis.Connection): ...


class Tls(_Limited, redis.SSLConnection, _Dialling): ...


class Unix(_Limited, redis.UnixDomainSocketConnection): ...


class _AsyncTls(redis.asyncio.SSLConnection):
    def __init__(self, dial: str, **options: Any) -> None:
        super().__init__(**options)
        self._dial = dial

    def _connection_arguments(self) -> dict[str, Any]:
        return {**super()._connection_arguments(), "host": self._dial, "server_hostname": self.host}


# For each class, the one of redis.asyncio that takes the same options.
ASYNC: dict[type, Any] = {
    Tcp: redis.asyncio.Connection,
    Tls: _AsyncTls,
    Unix: redis.asyncio.UnixDomainSocketConnection,
}


def stream_of(connection: Any) -> asyncio.WriteTransport:
    return connection._writer.transport  # type: ignore[no-any-return]  # noqa: SLF001
