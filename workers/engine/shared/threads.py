"""The threads on which sync handlers run."""

import logging
import threading
from collections.abc import Callable
from queue import SimpleQueue

from workers.engine.shared.context import Shared

log = logging.getLogger(__name__)


class HandlerThreads:
    """Threads start as needed, up to the `most`. The first is the one that calls `serve`."""

    def __init__(self, worker: Shared, most: Callable[[], int]) -> None:
        self._worker = worker
        self._most = most
        self._jobs: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._lock = threading.Lock()  # guards the fields below
        self._extra: list[threading.Thread] = []
        self._spare = 1
        self._has_warned = False

    def serve(self) -> None:
        """Run jobs until `stop`, and return when every thread has ended."""
        self._work()
        for thread in self._extra:
            thread.join()

    def stop(self) -> None:
        self._jobs.put(None)

    def submit(self, job: Callable[[], object]) -> None:
        self._jobs.put(job)
        with self._lock:
            is_full = len(self._extra) + 1 >= self._most()
            if self._spare > 0 or is_full or not self._add_thread():
                self._spare -= 1

    def _add_thread(self) -> bool:
        try:
            self._extra.append(self._worker.failstop.start_thread("handler", self._work))
        except RuntimeError as error:
            if not self._has_warned:
                self._has_warned = True
                log.error(
                    "%s, so %d handle the messages: lower concurrency, or raise the system's limit",
                    *(error, len(self._extra) + 1),
                    extra=self._worker.log_fields,
                )
            return False
        return True

    def _work(self) -> None:
        while job := self._jobs.get():
            try:
                job()
            except BaseException as error:  # the first thread must still keep the lifespan open
                self._worker.failstop.fail("handler thread", error)
            with self._lock:
                self._spare += 1
        self.stop()  # for the next thread
