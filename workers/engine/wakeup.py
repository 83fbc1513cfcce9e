"""How other threads get the dispatcher's attention."""

import math
import threading
from time import monotonic


class Wakeup:
    """The dispatcher sleeps either here or in a blocking read.

    Only Redis can end a read cleanly, so the heartbeat, which has the other connection, rings the
    worker's bell when `ring_at` comes. That also gives reads a precise time-out: Redis checks
    its own only ten times a second.
    """

    def __init__(self) -> None:
        self.raised = False
        self.ring_at = math.inf
        self.rescheduled = threading.Event()
        self._reading = False
        self._changed = threading.Condition(threading.Lock())

    def nudge(self, within: float = 0) -> None:
        """Wake the dispatcher. A read may go on for `within` more seconds."""
        with self._changed:
            self.raised = True
            self._changed.notify()
            if self._reading:
                self._ring_by(monotonic() + within)

    def sleep(self, until: float) -> None:
        with self._changed:
            if not self.raised:
                self._changed.wait(max(0, min(until - monotonic(), 1)))

    def begin_read(self, ring_at: float) -> bool:
        """Whether the dispatcher may block, as opposed to having been nudged already."""
        with self._changed:
            self._reading = not self.raised
            if self._reading:
                self._ring_by(ring_at)
            return self._reading

    def end_read(self) -> None:
        with self._changed:
            self._reading = False
            self.ring_at = math.inf

    def take_ring(self) -> bool:
        with self._changed:
            due = self.ring_at <= monotonic()
            if due:
                self.ring_at = math.inf
            return due

    def _ring_by(self, moment: float) -> None:
        if moment < self.ring_at:
            self.ring_at = moment
            self.rescheduled.set()
