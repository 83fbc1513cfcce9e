"""A worker process. Its control thread takes orders and reports, and runs no code of the app."""

import faulthandler
import logging
import math
import os
import signal
import threading
from concurrent.futures import wait
from functools import cache, partial

from supervisor import connections
from supervisor.ipc import exit_hooks, messages
from supervisor.ipc.channel import Channel, wait_for_any
from supervisor.ipc.children import end_child
from supervisor.ipc.descendants import kill_tree, mark
from supervisor.ipc.signals import DUMP_STACKS, STOPS, Signals
from supervisor.plan import Plan, explain_failure
from supervisor.worker.main_thread import MainThread
from supervisor.worker.orders import Orders
from supervisor.worker.recycling import Recycling
from supervisor.worker.reporter import Reporter
from supervisor.worker.stop_signal import StopSignal
from supervisor.worker.stuck import StuckWatch
from workers import integrations
from workers.api.worker_lease import WorkerLease
from workers.core.clock import monotonic
from workers.declarations.pools import Workload
from workers.engine.engine import Engine
from workers.engine.shared.context import Host
from workers.telemetry import log_writer, logs, providers

log = logging.getLogger(__name__)

_PACE_OF_CHANGE = 0.01
_LAST_EXPORT = 0.5
_LAST_EVENTS = 5.0  # how long error reports may hold up a worker that is leaving
_TIME_TO_EXIT = 0.3
_FAILED = 70


def main(
    channel: Channel,
    plan: Plan,
    first_queue: str,
    number: int,
    name: str,
    shared: messages.SharedWithWorker,
) -> None:
    mark(name)
    exit_hooks.disown_finalizers()
    faulthandler.enable(2)
    faulthandler.register(DUMP_STACKS, 2)  # answered in C, so it works while the GIL is held
    signals = Signals(*STOPS, signal.SIGUSR1)
    try:
        plan.adopt()
        hooks, workload = exit_hooks.ExitHooks(), plan.workloads()[first_queue]
        logs.set_queue(workload.name)
        log_writer.install()
        providers.install(f"{plan.replica}/{workload.name}/{number}")
        process = _WorkerProcess(plan, workload, name, shared, channel, signals)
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
        workload: Workload,
        name: str,
        shared: messages.SharedWithWorker,
        channel: Channel,
        signals: Signals,
    ) -> None:
        settings, workloads = plan.settings, plan.workloads().values()
        is_async = all(member.consumer.is_async for member in workload.members)
        self._main_thread = None if workload.concurrency > 1 or is_async else MainThread(signals)
        self._recycling = Recycling(workload, lambda: self._engine.close(is_recycling=True))
        host = Host(
            replica=plan.replica,
            name=name,
            can_kill=True,
            connections_to=cache(lambda at: connections.of_replica(at, workloads, settings)),
            renewed_for=lambda: (shared.renewed_for_at, shared.renewed_for_since),
            publish_idle_until=partial(setattr, shared, "idle_until"),
            request_report=signals.wake,
            may_start=self._recycling.may_start,
            stop_signal=StopSignal(lambda: self._orders.is_stopping()),
            main_thread=self._main_thread,
        )
        self._engine: Engine = Engine(
            workload, settings, WorkerLease, host, seat=shared.seat, runs=shared.runs
        )
        self._channel = channel
        self._signals = signals
        self._budget = settings.drain_timeout
        self._reporter = Reporter(channel, self._engine)
        self._orders: Orders = Orders(channel, signals, self._engine, self._reporter, self._budget)
        self._stuck = StuckWatch(self._engine, self._reporter, self._flush_events)
        self._quiescent_deadline = math.inf  # the supervisor's, for one that is being replaced

    def run(self) -> None:
        """On the main thread, which is the control thread unless the handlers need it."""
        if not self._main_thread:
            return self._control()
        name, lender = "workqueue-control", self._main_thread
        threading.Thread(target=self._control_beside, args=[lender], name=name, daemon=True).start()
        return lender.serve()

    def _control_beside(self, main_thread: MainThread) -> None:
        try:
            self._control()
        except BaseException:
            log.exception("the worker failed")
            end_child(1)
        main_thread.stop()

    def _control(self) -> None:
        engine = self._engine
        engine.boot()
        while not (engine.closed.done() or engine.has_failed):
            self._wait()
            self._orders.carry_out()
            self._report_progress()
            self._stuck.check()
            if monotonic() >= self._reporter.due_at:
                stats = self._reporter.report_routinely()
                self._recycling.note_settled(sum(each.settled for each in stats.values()))
                self._report_progress()
            if monotonic() >= self._orders.orphaned_deadline:
                log.error("the drain budget is spent and the supervisor is gone: giving up")
                kill_tree(os.getpid())
        self._report_progress()
        self._flush_events(_LAST_EVENTS)
        self._reporter.report()
        if engine.has_failed:  # without `Closed` it has crashed, and its messages run again
            end_child(_FAILED)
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
