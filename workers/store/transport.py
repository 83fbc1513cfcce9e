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

_READ_SIZE = 256 * 1024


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
        self._buffer = bytearray(_READ_SIZE)
        self._socket = _open(address, node, address.options.get("socket_connect_timeout", timeout))

    def exchange(
        self,
        commands: Sequence[Command],
        blocks_for: float = 0,
        max_bytes: int | None = None,
        meanwhile: Callable[[], None] | None = None,
    ) -> list[Any]:
        """One round trip. A Refusal is returned in the place of its command's reply."""
        sock, reader, buffer = self._socket, self._reader, self._buffer
        sock.settimeout(self.timeout + blocks_for)
        sock.sendall(b"".join(map(hiredis.pack_command, commands)))
        if meanwhile:
            meanwhile()
        replies, received = [], 0
        for _ in commands:
            while (reply := reader.gets()) is False:
                size = sock.recv_into(buffer)
                if not size:
                    raise ConnectionResetError("the server closed the connection")
                received += size
                if max_bytes is not None and received > max_bytes:
                    raise Overflow
                reader.feed(buffer, 0, size)  # type: ignore[arg-type]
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
            self._socket.settimeout(0)
            self._socket.recv(1)
        except (BlockingIOError, ssl.SSLWantReadError):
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
