"""Turns signals into something that a loop can wait for and read."""

import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

STOPS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
# A worker's own two. Apps leave these alone, as they do not the ones that are meant for users.
if sys.platform == "linux":
    DUMP_STACKS, INTERRUPT = signal.SIGRTMAX - 3, signal.SIGRTMAX - 4
else:
    DUMP_STACKS, INTERRUPT = signal.SIGUSR2, signal.SIGURG
_ALL = (*STOPS, signal.SIGCHLD, signal.SIGUSR1, DUMP_STACKS, INTERRUPT)


class Signals:
    """Handles them and never ignores them: an ignored signal would stay so across `exec`."""

    def __init__(self, *numbers: signal.Signals) -> None:
        self.socket, self._writer = socket.socketpair()
        self.socket.setblocking(False)
        self._writer.setblocking(False)
        # Under nohup, a hang-up is meant to change nothing.
        self._numbers = [
            number
            for number in numbers
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN
        ]
        self.install()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _ALL)
        # Any fork, a handler's too, would otherwise report its own signals as ours.
        # Until then they are blocked, or one that came at once would be lost on it and reach us.
        self._forking = threading.local()
        os.register_at_fork(
            before=self._block, after_in_parent=self._unblock, after_in_child=self._forget
        )

    def install(self) -> None:
        """On the main thread. Call it again if others have taken them over."""
        if self._numbers:
            signal.set_wakeup_fd(self._writer.fileno(), warn_on_full_buffer=False)
        for number in self._numbers:
            signal.signal(number, lambda *_: None)
            signal.siginterrupt(number, False)

    def received(self) -> list[int]:
        return self._read(0)

    def pending(self) -> list[int]:
        """Those that `received` will give next. For any thread."""
        return self._read(socket.MSG_PEEK)

    def wake(self) -> None:
        """End a wait for signals without one. For any thread."""
        with suppress(BlockingIOError):
            self._writer.send(b"\0")

    def _read(self, flags: int) -> list[int]:
        with suppress(BlockingIOError):
            return [number for number in self.socket.recv(4096, flags) if number]
        return []

    def _block(self) -> None:
        if self._numbers:
            self._forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, self._numbers)

    def _unblock(self) -> None:
        if (mask := vars(self._forking).pop("mask", None)) is not None:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _forget(self) -> None:
        if self._numbers:
            signal.set_wakeup_fd(-1)
            while self._numbers:
                signal.signal(self._numbers.pop(), signal.SIG_DFL)
            self.socket.close()
            self._writer.close()
        self._unblock()


@contextmanager
def blocked() -> Iterator[None]:
    """Around a fork: the child gets its signals only once it has made its own `Signals`."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _ALL)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
