"""Lets the threads that watch a worker's work sleep while there is none."""

import math
import threading
from collections.abc import Callable

from workers.core.clock import monotonic


class Activity:
    """Whoever begins something that needs watching or reporting must call `note`."""

    def __init__(self, publish_idle_until: Callable[[float], None]) -> None:
        self._publish_idle_until = publish_idle_until
        self._lock = threading.RLock()  # guards the fields below
        self._woken = threading.Condition(self._lock)
        self._was_noted = False
        self.is_idle = False

    def note(self) -> None:
        """For any thread. Call it before the app's code, which may keep the GIL from then on."""
        with self._lock:
            self._was_noted = True
            if self.is_idle:
                self.is_idle = False
                self._publish_idle_until(monotonic())
                self._woken.notify_all()

    def sleep_unless_noted(self) -> bool:
        """For the watchdog. If nothing was noted since its last call, wait for a note: True."""
        with self._lock:
            self.is_idle = sleeps = not self._was_noted
            if sleeps:
                self._publish_idle_until(math.inf)
                self.wait_while_idle()
            self._was_noted = False
        return sleeps

    def wait_while_idle(self) -> None:
        with self._lock:
            self._woken.wait_for(lambda: not self.is_idle)
