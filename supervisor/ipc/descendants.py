"""Finds and kills what a worker started, even after the worker has died.

A process can leave its parent's group and session, and be given any environment. But it inherits
resource limits, and Linux ignores the one on file locks, so a worker sets that to its own number.
"""

import os
import resource
import signal
import sys
import zlib
from contextlib import suppress

import psutil

_RLIMIT_LOCKS = 10
_MOST_ROUNDS = 5


def mark(worker: str) -> None:
    """Mark this process, and so all that it starts."""
    if sys.platform == "linux":
        with suppress(OSError, ValueError):
            _, hard = resource.getrlimit(_RLIMIT_LOCKS)
            resource.setrlimit(_RLIMIT_LOCKS, (_number(worker), hard))


def kill_marked(worker: str) -> None:
    if sys.platform != "linux":
        return
    seen = {os.getpid()}
    for _ in range(_MOST_ROUNDS):  # one may fork while we search
        found = {pid for pid in set(psutil.pids()) - seen if _mark_of(pid) == _number(worker)}
        if not found:
            return
        seen |= found
        for pid in found:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)


def kill_group(leader: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


def kill_tree(leader: int) -> None:
    """Kill a process, its group, and those of its descendants that have left the group."""
    family = []
    with suppress(psutil.Error):
        family = [process := psutil.Process(leader), *process.children(recursive=True)]
    for member in family:
        if member.pid != os.getpid():  # a process that kills its own tree goes last
            with suppress(psutil.Error):
                member.kill()
    kill_group(leader)


def _number(worker: str) -> int:
    return 2**40 + zlib.crc32(worker.encode())


def _mark_of(pid: int) -> int | None:
    with suppress(psutil.Error, OSError):
        return psutil.Process(pid).rlimit(_RLIMIT_LOCKS)[0]
    return None
