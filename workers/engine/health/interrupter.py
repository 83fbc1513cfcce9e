"""Has soft timeouts and forced cancels raised in sync handlers."""

import math
import threading

from workers.core.clock import monotonic
from workers.core.interrupts import Interrupt
from workers.engine.shared.context import MainThread
from workers.engine.shared.run import Run

# A handler that is in a call of ours, or deaf to signals, is tried again less and less often.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.002, 0.05


class Interrupter:
    """For the watchdog's thread alone."""

    def __init__(self, main_thread: MainThread | None) -> None:
        self._main_thread = main_thread
        self._interrupts: dict[Run, tuple[Interrupt, float]] = {}

    def aim(self, run: Run, kind: type[BaseException]) -> None:
        """Each kind is raised once in a run."""
        if run not in self._interrupts or self._interrupts[run][0].kind is not kind:
            interrupt = Interrupt(kind, run.thread, lambda: run.phase == "running")
            self._interrupts[run] = interrupt, monotonic()

    def fire(self) -> float:
        """Returns when to do so again."""
        again_at = math.inf
        for run, (interrupt, since) in list(self._interrupts.items()):
            if not interrupt.is_running():
                interrupt.forget()
                del self._interrupts[run]
            elif not interrupt.is_raised:
                if self._main_thread and run.thread == threading.main_thread().ident:
                    self._main_thread.interrupt()
                else:
                    interrupt.throw()
                pause = min(max(monotonic() - since, _FIRST_PAUSE), _LONGEST_PAUSE)
                again_at = min(again_at, monotonic() + pause)
        return again_at
