"""One socket to one node. It sends commands and reads replies, and never resends.

Replies go straight from the socket to hiredis. So they are alike under every version of redis-py,
and one that is too large can be abandoned halfway.

The socket never blocks. That spares system calls, at each of which another thread may take the GIL.
"""

import os
import selectors
import socket
import ssl
from collections.abc import Sequence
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


class HangUp(ConnectionError):
    """The server ended the connection, having sent only the first few `replies`."""

    def __init__(self, cause: Exception, replies: list[Any]) -> None:
        super().__init__(str(cause))
        self.replies = replies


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
        self._socket.setblocking(False)
        # Unlike the default, these use no descriptor. eventlet removes the first.
        self._selector = getattr(selectors, "PollSelector", selectors.SelectSelector)()
        self._selector.register(self._socket, selectors.EVENT_READ)

    def send(self, commands: Sequence[Command]) -> None:
        unsent = memoryview(b"".join(map(pack, commands)))
        while True:
            with suppress(*_WOULD_BLOCK):
                unsent = unsent[self._socket.send(unsent) :]
            if not unsent:
                return
            self._selector.modify(self._socket, selectors.EVENT_WRITE)
            self._wait(self.timeout)
            self._selector.modify(self._socket, selectors.EVENT_READ)

    def receive(self, count: int, blocks_for: float = 0, max_bytes: int | None = None) -> list[Any]:
        """The next so many replies. A Refusal takes the place of its command's."""
        replies: list[Any] = []
        received = 0
        while not self.parse(replies, count):
            self._wait(self.timeout + blocks_for)
            try:
                received += self.read()
            except _WOULD_BLOCK:  # only a part of a TLS record has come
                pass
            except OSError as error:
                raise HangUp(error, replies) from None
            if max_bytes is not None and received > max_bytes:
                raise Overflow
        return replies

    def read(self) -> int:
        """Take what has arrived, for `parse`, and return its size."""
        if not (data := self._socket.recv(_READ_SIZE)):
            raise ConnectionResetError("the server closed the connection")
        self._reader.feed(data)
        return len(data)

    def parse(self, replies: list[Any], count: int) -> bool:
        """Add whole replies to `replies`, and return whether it now holds `count`."""
        while len(replies) < count and (reply := self._reader.gets()) is not False:
            replies.append(reply)
        return len(replies) == count

    def begin(self, packed: Sequence[bytes]) -> "RoundTrip":
        return RoundTrip(self, self._socket, packed)

    def ask(self, *command: Any) -> Any:
        return self.ask_all([command])[0]

    def ask_all(self, commands: Sequence[Command]) -> list[Any]:
        """One round trip, which raises the first refusal."""
        self.send(commands)
        for reply in (replies := self.receive(len(commands))):
            if isinstance(reply, Refusal):
                raise reply
        return replies

    def is_usable(self) -> bool:
        """False once the server has hung up, or has sent what nobody asked for."""
        try:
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

    def _wait(self, timeout: float) -> None:
        if not self._selector.select(timeout):
            raise TimeoutError("timed out")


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
                while not self._transport.parse(self._replies, self._count):
                    self._transport.read()
                return self._replies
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
