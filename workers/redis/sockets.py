"""Has redis-py connect, and adds the limits for which it has no option.

That takes `_connect`, the abstract method that each of its connection classes implements. Nothing
else of ours uses a name of redis-py's that is not public.
"""

import math
import socket
import ssl
from contextlib import suppress
from functools import partial
from typing import Any

import redis

from workers.redis import tls
from workers.redis.address import Address, Node

_READ_SIZE = 64 * 1024


class Overflow(Exception):
    """More bytes came than the caller allowed."""


def connect(address: Address, node: Node, timeout: float, **options: Any) -> Any:
    """A connection with its `socket`. It logs in only when `on_connect` is called."""
    timeout = address.options.get("socket_connect_timeout", timeout)
    connected = partial(_connected, socket_timeout=timeout, socket_connect_timeout=timeout)
    if "path" in address.options:
        return connected(_Unix, path=address.options["path"], **options)
    options |= {"port": node[1], "socket_keepalive": True}
    if address.tls:
        return tls.secure(address, node, partial(connected, _Tls, dial=node[0], **options))
    return connected(_Tcp, host=node[0], **options)


def _connected(kind: Any, **options: Any) -> Any:
    connection = kind(
        protocol=2, socket_read_size=_READ_SIZE, redis_connect_func=lambda _: None, **options
    )
    # No CLIENT SETINFO, which the least ACL forbids. The switch differs between versions.
    connection.lib_name = connection.lib_version = connection.driver_info = None
    connection.connect()
    return connection


class _Socket:
    """Stands in for the socket that redis-py opened."""

    def __init__(self, opened: socket.socket) -> None:
        self._opened = opened
        self._allowance = math.inf

    def __getattr__(self, name: str) -> Any:
        return getattr(self._opened, name)

    def limit(self, timeout: float, max_bytes: float = math.inf) -> None:
        """From now on, wait so long for any progress, and read so much in all."""
        self._allowance = max_bytes
        if self._opened.gettimeout() != timeout:
            self._opened.settimeout(timeout)

    def recv_into(self, *args: Any) -> int:
        return self._count(self._opened.recv_into(*args))

    def recv(self, *args: Any) -> bytes:
        """redis-py reads so when it finds hiredis too old."""
        self._count(len(data := self._opened.recv(*args)))
        return data

    def sendall(self, data: bytes) -> None:
        """A hang-up is left for the next read to find, since the server may have said why."""
        unsent = memoryview(data)
        with suppress(BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):
            while unsent:
                unsent = unsent[self._opened.send(unsent) :]

    def _count(self, size: int) -> int:
        self._allowance -= size
        if self._allowance < 0:
            raise Overflow
        return size


class _Limited:
    def _connect(self) -> _Socket:
        self.socket = _Socket(super()._connect())  # type: ignore[misc]
        return self.socket


class _Dialling(redis.Connection):
    """Connects to `dial`, which leaves `host` to be the name that the certificate must hold."""

    def __init__(self, dial: str, **options: Any) -> None:
        super().__init__(**options)  # type: ignore[no-untyped-call]
        self._dial = dial

    def _connect(self) -> Any:
        name, self.host = self.host, self._dial
        try:
            return super()._connect()  # type: ignore[no-untyped-call]
        finally:
            self.host = name


class _Tcp(_Limited, redis.Connection): ...


class _Tls(_Limited, redis.SSLConnection, _Dialling): ...


class _Unix(_Limited, redis.UnixDomainSocketConnection): ...
