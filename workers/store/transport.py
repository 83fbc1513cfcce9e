"""One socket to one node. It sends commands and reads replies, and never resends.

Replies go straight from the socket to hiredis. So they are alike under every version of redis-py,
and one that is too large can be abandoned halfway.
"""

import os
import socket
import ssl
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import hiredis

from workers.store.address import Address, Node
from workers.store.scripts import Command

_READ_SIZE = 64 * 1024
_WOULD_BLOCK = BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError

pack = hiredis.pack_command


class Refusal(Exception):
    """An error reply."""

    @property
    def code(self) -> str:
        return str(self).partition(" ")[0]


class Overflow(Exception):
    """More bytes came than the caller allowed."""


class Transport:
    """A network fault is an OSError. After any exception but a Refusal, it must be closed."""

    def __init__(self, address: Address, node: Node, timeout: float) -> None:
        self.node = node
        self.timeout = timeout
        self._opened_by = os.getpid()
        self._reader = hiredis.Reader(protocolError=ConnectionError, replyError=Refusal)
        self._socket = _open(address, node, address.options.get("socket_connect_timeout", timeout))

    def exchange(
        self,
        commands: Sequence[Command],
        blocks_for: float = 0,
        max_bytes: int | None = None,
        meanwhile: Callable[[], None] | None = None,
    ) -> list[Any]:
        """One round trip. A Refusal is returned in the place of its command's reply."""
        self._send(b"".join(map(pack, commands)), self.timeout + blocks_for)
        if meanwhile:
            meanwhile()
        return self.receive([], len(commands), max_bytes)

    def begin(self, packed: Sequence[bytes]) -> "RoundTrip":
        self._set_timeout(0)
        return RoundTrip(self, self._socket, packed)

    def receive(self, replies: list[Any], count: int, max_bytes: int | None = None) -> list[Any]:
        """Add to `replies` until it holds `count`."""
        sock, reader, received = self._socket, self._reader, 0
        for _ in range(len(replies), count):
            while (reply := reader.gets()) is False:
                if not (data := sock.recv(_READ_SIZE)):
                    raise ConnectionResetError("the server closed the connection")
                received += len(data)
                if max_bytes is not None and received > max_bytes:
                    raise Overflow
                reader.feed(data)
            replies.append(reply)
        return replies

    def ask(self, *command: Any) -> Any:
        (reply,) = self.exchange([command])
        if isinstance(reply, Refusal):
            raise reply
        return reply

    def is_usable(self) -> bool:
        """False once the server has hung up, or has sent what nobody asked for."""
        try:
            self._set_timeout(0)
            self._socket.recv(1)
        except _WOULD_BLOCK:
            return True
        except OSError:
            pass
        return False

    def close(self) -> None:
        # A shutdown ends the connection for every process that inherited the socket.
        if self._opened_by == os.getpid():
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()

    def __del__(self) -> None:
        with suppress(AttributeError):  # it never opened
            self._socket.close()

    def _send(self, request: bytes, timeout: float) -> None:
        """After `is_usable` the socket does not block, and most requests fit its buffer at once."""
        try:
            sent = self._socket.send(request) if self._socket.gettimeout() == 0 else 0
        except _WOULD_BLOCK:
            sent = 0
        self._set_timeout(timeout)
        if sent < len(request):
            self._socket.sendall(memoryview(request)[sent:])

    def _set_timeout(self, timeout: float) -> None:
        if timeout != self._socket.gettimeout():  # setting it is a system call
            self._socket.settimeout(timeout)


class RoundTrip:
    """A round trip that never blocks, for an event loop."""

    def __init__(self, transport: Transport, sock: socket.socket, packed: Sequence[bytes]) -> None:
        self.descriptor = sock.fileno()
        self._transport = transport
        self._socket = sock
        self._unsent = memoryview(b"".join(packed))
        self._count = len(packed)
        self._replies: list[Any] = []

    @property
    def is_sending(self) -> bool:
        return bool(self._unsent)

    def advance(self) -> list[Any] | None:
        """Do what the socket allows now. Returns the replies once all have come."""
        try:
            if not self._unsent:
                return self._transport.receive(self._replies, self._count)
            while self._unsent:
                self._unsent = self._unsent[self._socket.send(self._unsent) :]
        except _WOULD_BLOCK:
            pass
        return None


def _open(address: Address, node: Node, timeout: float) -> socket.socket:
    if "path" in address.options:
        return _open_unix(address.options["path"], timeout)
    if address.tls:
        from workers.store import tls  # it imports redis-py

        return tls.secure(address, node, timeout, lambda: _open_tcp(node, timeout))
    return _open_tcp(node, timeout)


def _open_tcp(node: Node, timeout: float) -> socket.socket:
    sock = socket.create_connection(node, timeout)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    return sock


def _open_unix(path: str, timeout: float) -> socket.socket:
    sock = socket.socket(socket.AF_UNIX)
    try:
        sock.settimeout(timeout)
        sock.connect(path)
    except OSError:
        sock.close()
        raise
    return sock
