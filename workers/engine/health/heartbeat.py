"""Renews a worker's leases, on a thread and a connection that run no code of the app."""

import threading
from collections.abc import Callable
from contextlib import suppress

from workers.broker.leases import LeaseStore
from workers.broker.server.eviction import EvictionWatch
from workers.core.clock import monotonic
from workers.core.errors import WorkqueueError
from workers.engine.health.outage import Outage
from workers.engine.shared.context import WorkerContext
from workers.engine.shared.run import Run
from workers.engine.source.cancels import Cancels
from workers.engine.source.held import HeldLeases
from workers.telemetry import catalogue

# Just under two of the watchdog's turns, which keeps both kinds of news within a second.
_BETWEEN_CHECK_INS = 0.45


class Heartbeat:
    def __init__(
        self,
        context: WorkerContext,
        held: HeldLeases,
        store: LeaseStore,
        outage: Outage,
        cancels: Cancels,
        interrupt: Callable[[Run], None],
    ) -> None:
        self._context = context
        self._store = store
        self._outage = outage
        self._held = held
        self._cancels = cancels
        self._interrupt = interrupt
        self._eviction = EvictionWatch()
        self._wants_check_in = False
        self._checked_in_at = 0.0
        self._sent_progress: set[tuple[bytes, int, bytes]] = set()
        self._stopped = False
        self._hurried = False
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        self._thread = self._context.failstop.start_thread("heartbeat", self._run)

    def tick_now(self) -> None:
        self._hurried = True
        self._context.wakeup.rescheduled.set()

    def request_check_in(self) -> None:
        """Have it send progress and look for cancels. A full worker reads nothing else."""
        if not self._wants_check_in and monotonic() >= self._checked_in_at + _BETWEEN_CHECK_INS:
            self._wants_check_in = True
            self._context.wakeup.rescheduled.set()

    def stop(self) -> None:
        self._stopped = True
        self._context.wakeup.rescheduled.set()
        if self._thread:
            self._thread.join()

    def _run(self) -> None:
        wakeup, next_tick = self._context.wakeup, 0.0
        while True:
            wakeup.rescheduled.clear()
            if self._stopped:
                break
            if self._hurried or monotonic() >= next_tick:
                self._hurried = False
                next_tick = self._tick()
                if not self._outage.cause:
                    self._eviction.report(self._store.connection, self._context.consumer.key)
            if self._wants_check_in or self._cancels.is_asked:
                self._check_in()
            if wakeup.take_interrupt():
                with suppress(WorkqueueError):  # the read then ends by itself, within seconds
                    self._store.wake()
            wakeup.rescheduled.wait(max(0, min(next_tick, wakeup.interrupt_at) - monotonic()))
        self._store.connection.close()

    def _check_in(self) -> None:
        self._checked_in_at = monotonic()
        self._wants_check_in = self._cancels.is_asked = False
        runs = {run.message.entry: run for run in self._held.snapshot() if run.is_at_work}
        progress = {
            (entry, run.message.count, value)
            for entry, run in runs.items()
            if (value := run.progress)
        }
        try:
            cancelled = self._store.check_in(list(progress - self._sent_progress))
        except WorkqueueError:  # the next renewal reports an outage
            self._cancels.answer(None, self._checked_in_at)
            return
        self._cancels.answer(cancelled, self._checked_in_at)
        for entry in cancelled & runs.keys():
            if not runs[entry].cancelled:
                runs[entry].cancelled = True
                self._interrupt(runs[entry])
        self._sent_progress = progress

    def _tick(self) -> float:
        """Renew all, and return when to do so next."""
        context, held, began = self._context, self._held, monotonic()
        period = context.options.renewal_period
        runs = [run for run in held.snapshot() if not run.is_lost]
        if context.failstop.has_failed:  # nothing may be left to start or to settle the others
            runs = [run for run in runs if run.is_at_work]
        try:
            counts = {run.message.entry: run.message.count for run in runs}
            refused = self._store.renew(held.worker_record() | context.condition.record(), counts)
        except WorkqueueError as error:
            context.metrics.count(catalogue.RENEWAL_ERRORS)
            return monotonic() + min(period, self._outage.failed(self, error))
        held.note_renewal(runs, refused, began)
        context.renewed_at = began
        context.metrics.observe(catalogue.RENEWAL, [monotonic() - began])
        self._outage.succeeded(self)
        if context.activity.is_idle:
            context.request_report()
        return began + period
