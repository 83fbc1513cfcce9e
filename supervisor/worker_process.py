"""The main thread of a worker process: it takes orders, reports, and runs no handler."""

import faulthandler
import logging
import math
import os
import signal
import threading
from concurrent.futures import wait
from functools import partial

import psutil

from supervisor.ipc import exit_hooks, messages
from supervisor.ipc.channel import Channel, wait_for_any
from supervisor.ipc.descendants import kill_tree, mark
from supervisor.ipc.signals import STOPS, Signals
from supervisor.ipc.stop_signal import StopSignal
from supervisor.plan import Plan, explain_failure
from workers import integrations
from workers.broker.server import budget
from workers.core.clock import monotonic
from workers.declarations.consumer import Consumer
from workers.declarations.options import QueueOptions
from workers.engine.engine import Engine
from workers.engine.watchdog import stack_of
from workers.redis.locate import locate
from workers.telemetry import log_writer, logs, providers

log = logging.getLogger(__name__)

# Answered in C, so it works while the GIL is held.
DUMP_STACKS = signal.SIGUSR2
_PACE_OF_CHANGE = 0.01
_LONGEST_IDLE = 5.0
_LAST_EXPORT = 0.5
# How long error reports may hold up a worker that is leaving, and one that is to be killed.
_LAST_EVENTS, _LAST_EVENTS_IF_STUCK = 5.0, 1.0
_BETWEEN_MEMORY_READINGS = 0.001
_TIME_FOR_LAST_RENEWAL = 0.5
_TIME_TO_EXIT = 0.3
_FAILED = 70


def report_interval(consumer: Consumer, options: QueueOptions) -> float:
    """Short enough that the supervisor can step in for a silent worker before a lease expires."""
    margin = options.visibility_timeout - options.renewal_period
    timeout = consumer.shortest_timeout(options) or math.inf
    return min(0.25, margin / 8, options.stall_timeout / 4, timeout / 4)


def idle_report_interval(consumer: Consumer, options: QueueOptions) -> float:
    """An idle worker reports after each renewal, and after this long if none has succeeded."""
    longest = min(options.renewal_period, options.stall_timeout / 4, _LONGEST_IDLE)
    return longest + report_interval(consumer, options)


def main(
    channel: Channel,
    plan: Plan,
    key: str,
    number: int,
    name: str,
    shared: messages.SharedWithWorker,
) -> None:
    mark(name)
    exit_hooks.disown_finalizers()
    signals = Signals(*STOPS, signal.SIGUSR1)
    faulthandler.enable(2)
    faulthandler.register(DUMP_STACKS, 2)
    try:
        plan.adopt()
        hooks = exit_hooks.ExitHooks()
        logs.set_queue(key)
        log_writer.install()
        providers.install(f"{plan.replica}/{key}/{number}")
        process = _WorkerProcess(plan, key, name, shared, channel, signals)
    except Exception as error:
        channel.send(messages.BootFailed(explain_failure(error)))
    else:
        process.run()
        providers.flush(_LAST_EXPORT)
        process.run_exit_hooks(hooks)
    channel.flush(monotonic() + 1)


class _WorkerProcess:
    def __init__(
        self,
        plan: Plan,
        key: str,
        name: str,
        shared: messages.SharedWithWorker,
        channel: Channel,
        signals: Signals,
    ) -> None:
        consumers = plan.consumers()
        consumer = consumers[key]
        address = locate(plan.settings, consumer.queue.url)
        self._options = consumer.options(plan.settings)
        self._report_interval = report_interval(consumer, self._options)
        self._idle_report_interval = idle_report_interval(consumer, self._options)
        self._engine = Engine(
            consumer,
            plan.settings,
            replica=plan.replica,
            name=name,
            renewed_for=lambda: (shared.renewed_for_at, shared.renewed_for_since),
            seat=shared.seat,
            runs=shared.runs,
            stop_signal=StopSignal(self._is_stopping),
            publish_idle_until=partial(setattr, shared, "idle_until"),
            request_report=signals.wake,
            replica_connections=budget.of_replica(address, consumers.values(), plan.settings),
            may_start=self._has_memory_left if self._options.recycle_after_memory else None,
        )
        # Any thread writes these two.
        self._memory_read_at: float | None = None
        self._is_out_of_memory = False
        self._channel = channel
        self._signals = signals
        self._taking_signals = threading.Lock()
        self._budget = plan.settings.drain_timeout
        self._said: set[type] = set()
        self._next_report = 0.0
        self._orphaned_deadline = math.inf
        self._neighbours_deadline = math.inf
        self._last_renewal_asked_at: float | None = None
        self._drain_deadline = math.inf
        self._quiescent_deadline = math.inf  # the supervisor's, for one that is being replaced

    def run(self) -> None:
        engine = self._engine
        engine.boot()
        while not (engine.closed.done() or engine.has_failed):
            self._wait()
            self._handle_orders()
            self._report_progress()
            self._ask_to_be_killed_if_stuck()
            if monotonic() >= self._next_report:
                self._report_routinely()
            if monotonic() >= self._orphaned_deadline:
                log.error("the drain budget is spent and the supervisor is gone: giving up")
                kill_tree(os.getpid())
        self._report_progress()
        self._flush_events(_LAST_EVENTS)
        self._report()
        if engine.has_failed:  # without `Closed` it has crashed, and its messages run again
            raise SystemExit(_FAILED)
        self._channel.send(messages.Closed(cleanly=engine.closed.result()))

    def run_exit_hooks(self, hooks: exit_hooks.ExitHooks) -> None:
        """It reports meanwhile, lest it be taken for stalled, and leaves before it is killed."""

        def has_time() -> bool:
            self._handle_orders()
            self._report()
            deadline = min(self._drain_deadline, self._orphaned_deadline)
            if deadline == math.inf:
                deadline = self._quiescent_deadline
            return monotonic() < deadline - _TIME_TO_EXIT

        hooks.run(has_time, min(self._report_interval, _TIME_TO_EXIT / 6))

    def _wait(self) -> None:
        timeout = self._next_report - monotonic()
        if not self._engine.booted.done():
            wait([self._engine.booted], min(timeout, _PACE_OF_CHANGE))
            return
        if self._engine.is_stopping:
            timeout = min(timeout, _PACE_OF_CHANGE)
        if wait_for_any([self._channel], [self._signals.socket], timeout):
            self._next_report = 0

    def _is_stopping(self) -> bool:
        """For a handler's thread, which may get here before the main thread has seen a signal."""
        with self._taking_signals:
            self._close_if_among(self._signals.pending())
        return self._engine.is_stopping

    def _close_if_among(self, numbers: list[int]) -> bool:
        """Heroku signals every process. The deadline is the supervisor's to keep."""
        if is_told_to_stop := any(number in STOPS for number in numbers):
            self._engine.close()
        return is_told_to_stop

    def _handle_orders(self) -> None:
        engine = self._engine
        with self._taking_signals:
            numbers = self._signals.received()
            if self._close_if_among(numbers):
                self._say_once(messages.Retiring("signal"))
        if signal.SIGUSR1 in numbers:
            _log_stacks()
        for order in self._channel.receive():
            match order:
                case messages.Begin():
                    engine.admit()
                case messages.Quiesce():
                    engine.stop_claiming()
                case messages.Close(deadline):
                    self._drain_deadline = deadline
                    engine.close(is_recycling=deadline == math.inf)
                case messages.LogStacks():
                    _log_stacks()
        if not self._channel.is_open and self._orphaned_deadline == math.inf:
            log.warning("the supervisor is gone: draining")
            self._orphaned_deadline = monotonic() + self._budget
            engine.close()

    def _report_routinely(self) -> None:
        is_idle, stats = self._engine.is_idle, self._engine.stats()
        if not self._channel.unsent:  # or else the counts stay in the buffer
            self._channel.send(messages.Report(self._engine.metrics.take(), stats))
        # The last report before a long pause must show no work.
        is_idle &= not (stats.utilization or self._channel.unsent)
        interval = self._idle_report_interval if is_idle else self._report_interval
        self._next_report = monotonic() + interval
        self._recycle_if_due(stats.settled)

    def _report_progress(self) -> None:
        engine = self._engine
        if engine.booted.done():
            if (error := engine.booted.exception()) is not None:
                self._say_once(messages.BootFailed(explain_failure(error)))
                engine.close()
            elif messages.Ready not in self._said:
                self._report()  # first, so that a worker that freezes from now on has gauges
                self._say_once(messages.Ready(engine.booted.result()))
        if self._is_out_of_memory:
            self._say_once(messages.Retiring("recycle"))
        if engine.withdrawn.is_set():
            self._say_once(messages.Withdrawn())
        if engine.quiescent.is_set():
            self._say_once(messages.Quiescent())
            self._quiescent_deadline = min(self._quiescent_deadline, monotonic() + self._budget)

    def _ask_to_be_killed_if_stuck(self) -> None:
        """A thread ends only with its process, so that goes once the neighbours have finished."""
        if not (stuck := self._engine.stuck()):
            self._last_renewal_asked_at = None
            return
        self._engine.close()
        self._say_once(messages.Retiring(stuck.cause))
        self._neighbours_deadline = min(self._neighbours_deadline, monotonic() + self._budget)
        is_due = not stuck.has_neighbours or monotonic() >= self._neighbours_deadline
        if is_due and not self._awaits_last_renewal():
            if messages.Stuck not in self._said:
                self._engine.count_expired_leases()
                self._flush_events(_LAST_EVENTS_IF_STUCK)
            self._report()
            log_writer.flush(0.1)
            self._say_once(messages.Stuck(stuck.cause, stuck.requests))

    def _awaits_last_renewal(self) -> bool:
        """It tells Redis which handlers timed out, so that they count even if no release comes."""
        if (asked_at := self._last_renewal_asked_at) is None:
            asked_at = self._last_renewal_asked_at = monotonic()
            self._engine.renew_now()
        is_renewed = self._engine.stats().renewed_at >= asked_at
        return not is_renewed and monotonic() < asked_at + _TIME_FOR_LAST_RENEWAL

    def _flush_events(self, patience: float) -> None:
        """It reports meanwhile, lest it be taken for stalled, and leaves before it is killed."""
        flushing = integrations.start_flush(patience)
        give_up_at = monotonic() + min(patience, self._budget)
        while flushing and flushing.is_alive():
            self._handle_orders()
            if monotonic() >= min(give_up_at, self._drain_deadline - _LAST_EXPORT):
                return
            flushing.join(self._report_interval)
            self._report()

    def _recycle_if_due(self, settled: int) -> None:
        if settled >= (self._options.recycle_after_messages or math.inf):
            self._say_once(messages.Retiring("recycle"))
        if settled and self._options.recycle_after_memory:
            self._has_memory_left()

    def _has_memory_left(self) -> bool:
        """Asked before each start. Past the limit the worker closes, as it would only grow more."""
        last, now = self._memory_read_at, monotonic()
        if last is None:  # one that has done nothing yet would only be replaced by its like
            self._memory_read_at = 0
        elif now - last >= _BETWEEN_MEMORY_READINGS:
            self._memory_read_at = now
            if psutil.Process().memory_info().rss >= (self._options.recycle_after_memory or 0):
                self._is_out_of_memory = True
                self._engine.close(is_recycling=True)
        return not self._is_out_of_memory

    def _report(self) -> None:
        self._channel.send(messages.Report(self._engine.metrics.take(), self._engine.stats()))

    def _say_once(self, report: object) -> None:
        if type(report) not in self._said:
            self._said.add(type(report))
            self._channel.send(report)


def _log_stacks() -> None:
    stacks = (f"thread {each.name}:\n{stack_of(each.ident or 0)}" for each in threading.enumerate())
    log.warning("stacks of worker %d:\n%s", os.getpid(), "\n".join(stacks))
