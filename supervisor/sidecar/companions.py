"""Runs the app's companions, so that neither one's failure nor its hang harms the sidecar."""

import logging
import threading

from workers.core.clock import monotonic
from workers.declarations.companions import Companion, Replica, declared

log = logging.getLogger(__name__)

_PAUSE_AFTER_A_FAILURE = 5.0


class Companions:
    def __init__(self, replica: Replica) -> None:
        self._replica = replica
        self._threads: list[threading.Thread] = []

    def start(self) -> None:
        for name, companion in declared.items():
            thread = threading.Thread(
                target=self._run, args=[name, companion], name=f"workqueue-{name}", daemon=True
            )
            self._threads.append(thread)
            thread.start()

    def close(self, deadline: float) -> None:
        self._replica.stopping.set()
        self._replica.closing.set()
        for thread in self._threads:
            thread.join(max(0, deadline - monotonic()))

    def _run(self, name: str, companion: Companion) -> None:
        while not self._replica.closing.is_set():
            try:
                return companion(self._replica)
            except Exception:
                log.exception("%s failed, and will be started again", name)
                self._replica.closing.wait(_PAUSE_AFTER_A_FAILURE)
        return None
