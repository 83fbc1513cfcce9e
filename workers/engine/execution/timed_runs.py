"""A handler that holds the GIL silences its worker, so the supervisor is told of it beforehand."""

import ctypes
import threading
from collections import OrderedDict, defaultdict

from workers.core.clock import monotonic
from workers.engine.shared.run import Run


class RunsInProgress(ctypes.Structure):
    """In shared memory. The worker writes."""

    _fields_ = (
        ("timeout", ctypes.c_double),  # of the run that is due to end first, or 0
        ("due_at", ctypes.c_double),  # when that is, on the host's monotonic clock
        ("entry", ctypes.c_char * 48),  # its entry, if no other run is in progress
        ("count", ctypes.c_int64),  # its delivery count
        ("position", ctypes.c_int64),  # and its queue's, among the worker's
    )


class TimedRuns:
    """For a worker in which some handler has a timeout. For any thread."""

    def __init__(self, published: RunsInProgress) -> None:
        self._published = published
        self._lock = threading.RLock()  # re-entrant, as a finalizer may settle a lease
        self._count = 0
        # By timeout, when each run is due to end, the earliest first.
        self._due = defaultdict[float, OrderedDict[Run, float]](OrderedDict)

    def begin(self, run: Run) -> None:
        with self._lock:
            self._count += 1
            if timeout := run.options.timeout:
                self._due[timeout][run] = monotonic() + timeout
            self._publish()

    def end(self, run: Run) -> None:
        with self._lock:
            self._count -= 1
            self.overlook(run)

    def overlook(self, run: Run) -> None:
        """If the worker falls silent from now on, that is not put down to this run's timeout."""
        with self._lock:
            if timeout := run.options.timeout:
                self._due[timeout].pop(run, None)
            self._publish()

    def count_deferred(self, change: int) -> None:
        """Deferred work has no timeout, but it may be what holds the GIL."""
        with self._lock:
            self._count += change
            self._publish()

    def _publish(self) -> None:
        published = self._published
        firsts = [(timeout, *next(iter(due.items()))) for timeout, due in self._due.items() if due]
        if not firsts:
            published.timeout = 0
            return
        timeout, run, published.due_at = min(firsts, key=lambda first: first[2])
        published.entry = run.message.entry if self._count == 1 else b""
        published.count, published.position = run.message.count, run.context.position
        published.timeout = timeout
