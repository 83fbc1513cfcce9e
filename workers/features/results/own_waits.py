"""Keeps a worker's handlers from all waiting for messages that only their own slots could run."""

import threading
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

from workers.core.current import running_lease
from workers.core.errors import ConfigurationError


class OwnWaits:
    """One worker's waits for results of `queues` that share so many slots. For any thread."""

    def __init__(self, queues: Set[object], slots: int, is_on_loop: Callable[[], bool]) -> None:
        self.queues = queues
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
                    "members have ended, or give the task a queue with workers of its own"
                )
            self._runs.append(run)
        try:
            yield
        finally:
            with self._lock:
                self._runs.remove(run)


own_waits: ContextVar[Sequence[OwnWaits]] = ContextVar("own_waits", default=())


@contextmanager
def waiting_on(queue: object, what: str, *, blocks_thread: bool) -> Iterator[None]:
    """Around a wait for a message of `queue`. Raises if a handler's wait might never end."""
    run = running_lease.get()
    with ExitStack() as stack:
        for waits in own_waits.get():
            if queue in waits.queues and getattr(run, "is_at_work", False):
                stack.enter_context(waits.holding(run, what, blocks_thread=blocks_thread))
        yield
