"""One end of the pipe between two of a replica's processes.

Neither sending nor receiving ever blocks, so a frozen peer cannot freeze this side too. A
`Connection`'s own `send` and `recv` would, in the middle of a message.
"""

import os
import pickle
import select
import socket
import struct
from collections.abc import Iterable

from supervisor.ipc.start_methods import Connection
from workers.core.clock import monotonic

_LENGTH = struct.Struct("!I")


class Channel:
    def __init__(self, end: Connection) -> None:
        os.set_blocking(end.fileno(), False)
        os.set_inheritable(end.fileno(), False)
        self.is_open = True
        self.end = end
        self.unsent = bytearray()
        self._unread = bytearray()

    def send(self, message: object) -> None:
        body = pickle.dumps(message)
        self.unsent += _LENGTH.pack(len(body)) + body
        self._push()

    def receive(self) -> list[object]:
        """Whatever has arrived whole. At the end of file, `is_open` turns false."""
        self._push()
        try:
            while self.is_open:
                chunk = os.read(self.end.fileno(), 65536)
                self._unread += chunk
                self.is_open = bool(chunk)
        except BlockingIOError:
            pass
        except OSError:
            self.is_open = False
        messages = []
        while len(self._unread) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(self._unread)[0]
            if len(self._unread) < end:
                break
            messages.append(pickle.loads(self._unread[_LENGTH.size : end]))
            del self._unread[:end]
        return messages

    def flush(self, deadline: float) -> None:
        while self.unsent and self.is_open and monotonic() < deadline:
            wait_for_any([self], (), deadline - monotonic())
            self._push()

    def close(self) -> None:
        self.is_open = False
        self.end.close()

    def _push(self) -> None:
        try:
            while self.unsent:
                del self.unsent[: os.write(self.end.fileno(), self.unsent)]
        except BlockingIOError:
            pass
        except OSError:  # the peer is gone, which `receive` finds out after its last words
            self.unsent.clear()


def wait_for_any(
    channels: Iterable[Channel], others: Iterable[socket.socket], timeout: float
) -> set[int]:
    """Returns the descriptors that are ready."""
    # poll() keeps no descriptor of its own that a fork would share.
    poll = select.poll()
    for channel in channels:
        if channel.is_open:
            poll.register(channel.end, select.POLLIN | (select.POLLOUT if channel.unsent else 0))
    for other in others:
        poll.register(other, select.POLLIN)
    return {descriptor for descriptor, _ in poll.poll(max(timeout, 0) * 1000)}
