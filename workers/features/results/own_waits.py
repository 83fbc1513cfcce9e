"""Keeps a worker's handlers from all waiting for messages that only their own slots could run."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from workers.core.current import running_lease
from workers.core.errors import ConfigurationError


class OwnWaits:
    """One worker's waits for results of its own queue. For any thread."""

    def __init__(self, queue: object, slots: int, is_on_loop: Callable[[], bool]) -> None:
        self.queue = queue
        self._slots = slots
        self._is_on_loop = is_on_loop
        self._lock = threading.Lock()
        self._runs: list[Any] = []  # one for each wait

    @contextmanager
    def holding(self, run: Any, what: str, *, blocks_thread: bool) -> Iterator[None]:
        if blocks_thread and self._is_on_loop():
            raise ConfigurationError(
                f"result() would block the event loop that {what} needs: await aresult(), "
                "or use a Join, which runs a callback once its members have ended"
            )
        with self._lock:
            # A run has one slot however many results it waits for, and none once it has ended.
            if len({each for each in (*self._runs, run) if each.is_at_work}) >= self._slots:
                raise ConfigurationError(
                    f"waiting for {what} would take this worker's last slot, and leave none to "
                    f"run it in queue {run.queue!r}: use a Join, which runs a callback once its "
                    "members have ended, or put the task on another queue"
                )
            self._runs.append(run)
        try:
            yield
        finally:
            with self._lock:
                self._runs.remove(run)


own_waits: ContextVar[OwnWaits | None] = ContextVar("own_waits", default=None)


@contextmanager
def waiting_on(queue: object, what: str, *, blocks_thread: bool) -> Iterator[None]:
    """Around a wait for a message of `queue`. Raises if a handler's wait might never end."""
    waits, run = own_waits.get(), running_lease.get()
    if waits and waits.queue == queue and getattr(run, "is_at_work", False):
        with waits.holding(run, what, blocks_thread=blocks_thread):
            yield
    else:
        yield
