"""Lends a worker's main thread to its handlers, since only there can they use signals."""

import signal
import threading

# The public `getsignal` would take longer than all the rest of a message's handling.
from _signal import getsignal
from collections.abc import Callable
from queue import SimpleQueue
from signal import SIGHUP, SIGINT, SIGTERM, SIGUSR1

from supervisor.ipc.signals import DUMP_STACKS, INTERRUPT, Signals
from workers.core import interrupts


class MainThread:
    def __init__(self, signals: Signals) -> None:
        self._signals = signals
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._has_own_timer: bool | None = None
        self._install()

    def serve(self) -> None:
        """Run jobs until `stop`."""
        # Another thread then takes it. Here it would cut short a handler's call into C.
        signal.pthread_sigmask(signal.SIG_BLOCK, [DUMP_STACKS])
        while job := self._jobs.get():
            job()
        self._install()

    def stop(self) -> None:
        self._jobs.put(None)

    def run_soon(self, job: Callable[[], None]) -> None:
        self._jobs.put(job)

    def interrupt(self) -> None:
        """For another thread."""
        signal.pthread_kill(threading.main_thread().ident or 0, INTERRUPT)

    def take_back_signals(self) -> None:
        """After the lifespan and after each run, or what they left would reach a later one."""
        if self._has_own_timer is None:  # one that repeats, as a profiler's does
            self._has_own_timer = signal.getitimer(signal.ITIMER_REAL)[1] > 0
        if not self._has_own_timer:
            signal.alarm(0)
        if _handlers() != self._installed:
            self._install()

    def _install(self) -> None:
        self._signals.install()
        signal.signal(INTERRUPT, interrupts.on_signal)
        self._installed = _handlers()


def _handlers() -> tuple[object, ...]:
    get = getsignal
    return get(SIGTERM), get(SIGINT), get(SIGHUP), get(SIGUSR1), get(INTERRUPT)
