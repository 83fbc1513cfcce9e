"""The two ways to start a child. Only spawning needs `multiprocess`, which is large."""

import ctypes
import mmap
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn, TypeVar

Shared = TypeVar("Shared", bound=ctypes.Structure)


class Forked:
    def __init__(self, target: Callable[..., NoReturn], *args: Any) -> None:
        for stream in (sys.stdout, sys.stderr):  # or the child would print it again
            with suppress(AttributeError, ValueError):
                stream.flush()
        self.pid = os.fork()
        if not self.pid:
            try:
                sys.stdin = open(os.devnull, encoding="utf-8")  # noqa: SIM115
                target(*args)
            finally:
                os._exit(1)

    def poll(self) -> int | None:
        """The exit status if it has ended, after which it must not be asked again."""
        try:
            pid, status = os.waitpid(self.pid, os.WNOHANG)
        except ChildProcessError:  # the program ignores SIGCHLD, or has reaped it
            return 0
        return os.waitstatus_to_exitcode(status) if pid else None


class Spawned:
    def __init__(self, target: Callable[..., NoReturn], *args: Any) -> None:
        import multiprocess

        self._process = multiprocess.get_context("spawn").Process(target=target, args=args)
        self._process.start()
        self.pid: int = self._process.pid

    def poll(self) -> int | None:
        status: int | None = self._process.exitcode
        if status is not None:
            self._process.close()
        return status


def shared_memory(method: str, layout: type[Shared]) -> Shared:
    """A zeroed structure that a child shares, if it is given it as an argument."""
    if method == "fork":
        return layout.from_buffer(mmap.mmap(-1, ctypes.sizeof(layout)))
    import multiprocess

    shared: Shared = multiprocess.get_context(method).RawValue(layout)
    return shared


def start_resource_tracker() -> None:
    from multiprocess import resource_tracker

    resource_tracker.ensure_running()


def stop_resource_tracker(timeout: float) -> None:
    """Spawning starts this helper, which would otherwise end only after us, as an orphan."""
    if not (resource_tracker := sys.modules.get("multiprocess.resource_tracker")):
        return

    def stop() -> None:
        with suppress(ChildProcessError):
            resource_tracker._resource_tracker._stop()  # noqa: SLF001

    # It waits for every process that has its pipe, so the wait needs a bound.
    stopping = threading.Thread(target=stop, daemon=True)
    stopping.start()
    stopping.join(timeout)
