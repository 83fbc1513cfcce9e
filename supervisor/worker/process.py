"""The main thread of a worker process: it takes orders, reports, and runs no handler."""

import faulthandler
import logging
import math
import os
import signal
from concurrent.futures import wait
from functools import partial

from supervisor import connections
from supervisor.ipc import exit_hooks, messages
from supervisor.ipc.channel import Channel, wait_for_any
from supervisor.ipc.descendants import kill_tree, mark
from supervisor.ipc.signals import STOPS, Signals
from supervisor.plan import Plan, explain_failure
from supervisor.worker.orders import Orders
from supervisor.worker.recycling import Recycling
from supervisor.worker.reporter import Reporter
from supervisor.worker.stop_signal import StopSignal
from supervisor.worker.stuck import StuckWatch
from workers import integrations
from workers.api.worker_lease import WorkerLease
from workers.core.clock import monotonic
from workers.engine.engine import Engine
from workers.redis.locate import locate
from workers.telemetry import log_writer, logs, providers

log = logging.getLogger(__name__)

# Answered in C, so it works while the GIL is held.
DUMP_STACKS = signal.SIGUSR2
_PACE_OF_CHANGE = 0.01
_LAST_EXPORT = 0.5
_LAST_EVENTS = 5.0  # how long error reports may hold up a worker that is leaving
_TIME_TO_EXIT = 0.3
_FAILED = 70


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
        options = consumer.options(plan.settings)
        self._recycling = Recycling(options, lambda: self._engine.close(is_recycling=True))
        self._engine: Engine = Engine(
            consumer,
            plan.settings,
            WorkerLease,
            replica=plan.replica,
            name=name,
            renewed_for=lambda: (shared.renewed_for_at, shared.renewed_for_since),
            seat=shared.seat,
            runs=shared.runs,
            stop_signal=StopSignal(lambda: self._orders.is_stopping()),
            publish_idle_until=partial(setattr, shared, "idle_until"),
            request_report=signals.wake,
            replica_connections=connections.of_replica(address, consumers.values(), plan.settings),
            may_start=self._recycling.has_memory_left if options.recycle_after_memory else None,
        )
        self._channel = channel
        self._signals = signals
        self._budget = plan.settings.drain_timeout
        self._reporter = Reporter(channel, self._engine, consumer, options)
        self._orders: Orders = Orders(channel, signals, self._engine, self._reporter, self._budget)
        self._stuck = StuckWatch(self._engine, self._reporter, self._budget, self._flush_events)
        self._quiescent_deadline = math.inf  # the supervisor's, for one that is being replaced

    def run(self) -> None:
        engine = self._engine
        engine.boot()
        while not (engine.closed.done() or engine.has_failed):
            self._wait()
            self._orders.carry_out()
            self._report_progress()
            self._stuck.check()
            if monotonic() >= self._reporter.due_at:
                self._recycling.note_settled(self._reporter.report_routinely().settled)
                self._report_progress()
            if monotonic() >= self._orders.orphaned_deadline:
                log.error("the drain budget is spent and the supervisor is gone: giving up")
                kill_tree(os.getpid())
        self._report_progress()
        self._flush_events(_LAST_EVENTS)
        self._reporter.report()
        if engine.has_failed:  # without `Closed` it has crashed, and its messages run again
            raise SystemExit(_FAILED)
        self._channel.send(messages.Closed(cleanly=engine.closed.result()))

    def run_exit_hooks(self, hooks: exit_hooks.ExitHooks) -> None:
        """It reports meanwhile, lest it be taken for stalled, and leaves before it is killed."""

        def has_time() -> bool:
            self._orders.carry_out()
            self._reporter.report()
            deadline = min(self._orders.drain_deadline, self._orders.orphaned_deadline)
            if deadline == math.inf:
                deadline = self._quiescent_deadline
            return monotonic() < deadline - _TIME_TO_EXIT

        hooks.run(has_time, min(self._reporter.interval, _TIME_TO_EXIT / 6))

    def _wait(self) -> None:
        timeout = self._reporter.due_at - monotonic()
        if not self._engine.booted.done():
            wait([self._engine.booted], min(timeout, _PACE_OF_CHANGE))
            return
        if self._engine.is_stopping:
            timeout = min(timeout, _PACE_OF_CHANGE)
        if wait_for_any([self._channel], [self._signals.socket], timeout):
            self._reporter.due_at = 0

    def _report_progress(self) -> None:
        engine = self._engine
        if engine.booted.done():
            if (error := engine.booted.exception()) is not None:
                self._reporter.say_once(messages.BootFailed(explain_failure(error)))
                engine.close()
            elif not self._reporter.has_said(messages.Ready):
                self._reporter.report()  # first, so that it has gauges even if it now freezes
                self._reporter.say_once(messages.Ready(engine.booted.result()))
        if self._recycling.is_due:
            self._reporter.say_once(messages.Retiring("recycle"))
        if engine.withdrawn.is_set():
            self._reporter.say_once(messages.Withdrawn())
        if engine.quiescent.is_set():
            self._reporter.say_once(messages.Quiescent())
            self._quiescent_deadline = min(self._quiescent_deadline, monotonic() + self._budget)

    def _flush_events(self, patience: float) -> None:
        """It reports meanwhile, lest it be taken for stalled, and leaves before it is killed."""
        flushing = integrations.start_flush(patience)
        give_up_at = monotonic() + min(patience, self._budget)
        while flushing and flushing.is_alive():
            self._orders.carry_out()
            if monotonic() >= min(give_up_at, self._orders.drain_deadline - _LAST_EXPORT):
                return
            flushing.join(self._reporter.interval)
            self._reporter.report()
