"""Finds out whether this process can be forked, now that it has imported the app."""

import _thread
import gc
import json
import os
import random
import select
import signal
import sys
import threading
import warnings
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from workers.core.errors import ConfigurationError

# The allocator of pyarrow, and so of pandas, does without these threads after a fork.
_DISPENSABLE = "jemalloc_bg_thd"
# This library starts its threads again only when it next needs them.
_RESTARTS_LATER = "sentry_sdk."
_PF_EXITING = 0x4
_TIME_FOR_FORK_HOOKS = 2.0

_http_pools: list[Any] = []


def threads_lost_in_a_fork() -> list[str]:
    """The names of the threads that a child would lack, while keeping their locks and queues."""
    before = _other_threads()
    if not before:
        return []
    restarted = Counter(_jobs_of_a_child())
    lost = []
    # A pool that is made for forks, such as OpenBLAS's in numpy, stops its threads before each.
    for number, (name, job) in _other_threads().items():
        restarted[job] -= 1
        if number in before and restarted[job] < 0 and not job.startswith(_RESTARTS_LATER):
            lost.append(name)
    return lost


def note_http_pools() -> None:
    """An exporter's thread goes on here, and keeps connections that a fork would share."""
    if threading.active_count() > 1 and (urllib3 := sys.modules.get("urllib3")):
        kind = urllib3.PoolManager
        _http_pools[:] = (each for each in gc.get_objects() if issubclass(type(each), kind))


def drop_http_connections() -> None:
    """In a child. The pools connect anew when they are next used."""
    for pool in _http_pools:
        pool.clear()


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


def _other_threads() -> dict[int | None, tuple[str, str]]:
    """By native id, each one's name and its job, which is the same if it is started again."""
    found: dict[int | None, tuple[str, str]] = {
        number: (name, name) for number, name in _native_threads().items()
    }
    for thread in threading.enumerate():
        job = getattr(thread, "_target", None) or type(thread)
        job = f"{getattr(job, '__module__', '')}.{getattr(job, '__qualname__', thread.name)}"
        found[thread.native_id] = thread.name, job
    found.pop(threading.current_thread().native_id, None)
    return found


def _native_threads() -> dict[int, str]:
    """The names of the other threads, by id. Only Linux tells."""
    found = {}
    for task in Path("/proc/self/task").glob("*"):
        with suppress(OSError):
            head, _, tail = (task / "stat").read_text(errors="replace").rpartition(")")
            # A thread that has been joined is still listed for a moment.
            name, is_exiting = head.partition("(")[2], int(tail.split()[6]) & _PF_EXITING
            if not is_exiting and name != _DISPENSABLE:
                found[int(task.name)] = name
    with suppress(OSError):
        found.pop(int(Path("/proc/thread-self").readlink().name))
    return found


def _jobs_of_a_child() -> list[str]:
    """Fork, to see which threads the libraries' own hooks start."""
    reading, writing = os.pipe()
    with warnings.catch_warnings(action="ignore"):  # that forking with threads is unsafe
        if not (child := os.fork()):
            try:
                os.write(
                    writing, json.dumps([job for _, job in _other_threads().values()]).encode()
                )
            finally:
                os._exit(0)
    os.close(writing)
    with open(reading, "rb", buffering=0) as answer:
        has_answered = select.select([answer], [], [], _TIME_FOR_FORK_HOOKS)[0]
        jobs: list[str] = json.loads((has_answered and answer.read(65536)) or "[]")
    with suppress(ProcessLookupError, ChildProcessError):  # the app may ignore SIGCHLD
        os.kill(child, signal.SIGKILL)  # it may be stuck in a library's fork hook
        os.waitpid(child, 0)
    return jobs
