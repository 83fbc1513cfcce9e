"""Carries out what a worker is told, by its supervisor or by a signal."""

import logging
import math
import os
import signal
import threading

from supervisor.ipc import messages
from supervisor.ipc.channel import Channel
from supervisor.ipc.signals import STOPS, Signals
from supervisor.worker.reporter import Reporter
from workers.core.clock import monotonic
from workers.engine.engine import Engine
from workers.engine.health.watch import stack_of

log = logging.getLogger(__name__)


class Orders:
    def __init__(
        self,
        channel: Channel,
        signals: Signals,
        engine: Engine,
        reporter: Reporter,
        drain_timeout: float,
    ) -> None:
        self.drain_deadline = math.inf  # the supervisor keeps this one
        self.orphaned_deadline = math.inf  # and once that is gone, the worker keeps this one
        self._channel = channel
        self._signals = signals
        self._engine = engine
        self._reporter = reporter
        self._drain_timeout = drain_timeout
        self._taking_signals = threading.Lock()

    def carry_out(self) -> None:
        engine = self._engine
        with self._taking_signals:
            numbers = self._signals.received()
            if self._close_if_among(numbers):
                self._reporter.say_once(messages.Retiring("signal"))
        if signal.SIGUSR1 in numbers:
            _log_stacks()
        for order in self._channel.receive():
            match order:
                case messages.Begin():
                    engine.admit()
                case messages.Quiesce():
                    engine.stop_claiming()
                case messages.Close(deadline):
                    self.drain_deadline = deadline
                    engine.close(is_recycling=deadline == math.inf)
                case messages.LogStacks():
                    _log_stacks()
        if not self._channel.is_open and self.orphaned_deadline == math.inf:
            log.warning("the supervisor is gone: draining")
            self.orphaned_deadline = monotonic() + self._drain_timeout
            engine.close()

    def is_stopping(self) -> bool:
        """For a handler's thread, which may get here before the control thread sees a signal."""
        with self._taking_signals:
            self._close_if_among(self._signals.pending())
        return self._engine.is_stopping

    def _close_if_among(self, numbers: list[int]) -> bool:
        """Heroku signals every process. The deadline is the supervisor's to keep."""
        if is_told_to_stop := any(number in STOPS for number in numbers):
            self._engine.close()
        return is_told_to_stop


def _log_stacks() -> None:
    stacks = (f"thread {each.name}:\n{stack_of(each.ident or 0)}" for each in threading.enumerate())
    log.warning("stacks of worker %d:\n%s", os.getpid(), "\n".join(stacks))
