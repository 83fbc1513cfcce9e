"""Whether a failure is the doing of a signal that is stopping the worker too.

Some hosts signal every process, in no order. A handler's subprocess may then end, and the handler
raise, before the worker has acted on its own signal or even been sent it.
"""

import os
import resource
from collections.abc import Callable, Iterator

import psutil

from workers.core.clock import monotonic

# How much later than a subprocess's the worker's own signal may come.
_LONGEST_LAG = 0.5
_PACE = 0.02


class StopSignal:
    """`has_come` acts on a signal that has arrived, and says whether the worker is stopping."""

    def __init__(self, has_come: Callable[[], bool]) -> None:
        self._has_come = has_come
        self._pid = os.getpid()
        self._reaped = _usage_of_reaped_children()
        self._reaped_at = 0.0

    def look_for_reaped_children(self) -> None:
        """For any thread. The watchdog's calls keep an old subprocess from seeming recent."""
        if (usage := _usage_of_reaped_children()) != self._reaped:
            self._reaped_at = monotonic()
            self._reaped = usage

    def waits(self) -> Iterator[float]:
        """The pauses to make after a raise, until it is known whether the worker is stopping."""
        if os.getpid() != self._pid:  # a handler's fork, which the worker's signals do not concern
            return
        had_children = _has_children()  # first, or one could be reaped between the two looks
        self.look_for_reaped_children()
        now = monotonic()
        until = (now if had_children else self._reaped_at) + _LONGEST_LAG
        while not self._has_come() and monotonic() < until:
            yield _PACE


def _usage_of_reaped_children() -> tuple[float, ...]:
    return tuple(resource.getrusage(resource.RUSAGE_CHILDREN))


def _has_children() -> bool:
    if not hasattr(os, "waitid"):  # macOS, before Python 3.13
        return bool(psutil.Process().children())
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True
