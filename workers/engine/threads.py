"""The threads on which sync handlers run."""

import threading
from collections.abc import Callable
from queue import SimpleQueue


class HandlerThreads:
    """Threads start as they are needed, up to a limit. The first is the one that calls `serve`."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._jobs: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._lock = threading.Lock()
        self._extra: list[threading.Thread] = []
        self._spare = 1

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
            if self._spare or len(self._extra) + 1 == self._limit:
                self._spare -= 1
                return
            thread = threading.Thread(target=self._work, name="workqueue-handler", daemon=True)
            thread.start()
            self._extra.append(thread)

    def _work(self) -> None:
        while job := self._jobs.get():
            job()
            with self._lock:
                self._spare += 1
        self.stop()  # for the next thread
