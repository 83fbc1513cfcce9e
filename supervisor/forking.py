"""Finds out whether this process can be forked, now that it has imported the app."""

import _thread
import os
import random
import signal
import sys
import threading
import warnings
from contextlib import suppress
from pathlib import Path

from workers.core.errors import ConfigurationError

# The allocator of pyarrow, and so of pandas, does without these threads after a fork.
_DISPENSABLE = "jemalloc_bg_thd"
_PF_EXITING = 0x4


def threads_lost_in_a_fork() -> list[str]:
    """The names of the threads that a child would lack, while keeping their locks and queues."""
    current = threading.current_thread()
    if others := [each.name for each in threading.enumerate() if each is not current]:
        return others
    if not (before := _native_threads()):
        return []
    # A pool that is made for forks, such as OpenBLAS's in numpy, stops its threads before each.
    _fork_and_discard()
    return [name for number, name in _native_threads().items() if number in before]


def refuse_green_threads() -> None:
    library = _thread.get_ident.__module__.partition(".")[0]
    if library != "_thread":
        raise ConfigurationError(
            f"{library} has monkey-patched threading, and workers need real threads to renew "
            "their leases. Patch only in your web server's entry point, not in a module that the "
            "app imports. To wait on much I/O at once, write `async def` handlers."
        )


def reseed() -> None:
    """Give this process random numbers of its own, whether it was forked or spawned."""
    random.seed()
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()


def _native_threads() -> dict[str, str]:
    """The names of the other threads, by id. Only Linux tells."""
    found = {}
    for task in Path("/proc/self/task").glob("*"):
        with suppress(OSError):
            head, _, tail = (task / "stat").read_text(errors="replace").rpartition(")")
            # A thread that has been joined is still listed for a moment.
            name, is_exiting = head.partition("(")[2], int(tail.split()[6]) & _PF_EXITING
            if not is_exiting and name != _DISPENSABLE:
                found[task.name] = name
    with suppress(OSError):
        found.pop(Path("/proc/thread-self").readlink().name)
    return found


def _fork_and_discard() -> None:
    with warnings.catch_warnings(action="ignore"):  # that forking with threads is unsafe
        if not (child := os.fork()):
            os._exit(0)
    with suppress(ProcessLookupError, ChildProcessError):  # the app may ignore SIGCHLD
        os.kill(child, signal.SIGKILL)  # it may be stuck in a library's fork hook
        os.waitpid(child, 0)
