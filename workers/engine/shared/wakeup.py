"""How a worker's sleeping threads are woken: the dispatcher, and those that watch the work."""

import math
import threading
from collections.abc import Callable

from workers.core.clock import monotonic


class Wakeup:
    """The dispatcher waits either here or in a blocking read.

    Only Redis can end a read cleanly. So at `interrupt_at` the heartbeat, which has the other
    connection, adds an entry to the worker's own bell. That also gives reads a precise timeout:
    Redis checks its own only ten times a second.
    """

    def __init__(self) -> None:
        self.is_pending = False  # set by any thread, cleared by the dispatcher
        self.interrupt_at = math.inf  # changed under the lock
        self.is_slot_awaited = False  # so a run that ends must end the read at once
        self.listens_to = ""  # a queue whose bell ends the read
        self.rescheduled = threading.Event()  # what the heartbeat waits on
        self._reading = False
        self._changed = threading.Condition(threading.Lock())

    def wake(self, within: float = 0) -> None:
        """A read may go on for `within` more seconds, and often ends by itself in that time."""
        if self.is_pending and not self._reading:
            return
        with self._changed:
            self.is_pending = True
            self._changed.notify()
            if self._reading:
                self._interrupt_by(monotonic() + within)

    def sleep(self, until: float) -> None:
        with self._changed:
            if not self.is_pending:
                self._changed.wait(max(0, min(until - monotonic(), 1)))

    def begin_read(self, queue: str, until: float) -> bool:
        """Whether the dispatcher may block, which it may not if it has been woken already."""
        with self._changed:
            self._reading, self.listens_to = not self.is_pending, queue
            if self._reading:
                self._interrupt_by(until)
            return self._reading

    def end_read(self) -> None:
        with self._changed:
            self._reading = False
            self.interrupt_at = math.inf

    def take_interrupt(self) -> bool:
        with self._changed:
            due = self.interrupt_at <= monotonic()
            if due:
                self.interrupt_at = math.inf
            return due

    def _interrupt_by(self, moment: float) -> None:
        if moment < self.interrupt_at:
            self.interrupt_at = moment
            self.rescheduled.set()


class Activity:
    """Lets the threads that watch a worker's work sleep while there is none.

    Whoever begins something that needs watching or reporting must call `note`.
    """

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
