"""Renews a worker's leases, on a thread and a connection that run no code of the app."""

import threading
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from workers.core.errors import WorkqueueError
from workers.engine.desk import Desk
from workers.engine.outage import Outage
from workers.store.leases import LeaseStore
from workers.telemetry import catalogue


class Heartbeat:
    def __init__(
        self, desk: Desk, store: LeaseStore, outage: Outage, record: Callable[[], str]
    ) -> None:
        self._desk = desk
        self._store = store
        self._outage = outage
        self._record = record
        self._stopped = False
        self._hurried = False
        self._thread = threading.Thread(target=self._run, name="workqueue-heartbeat", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def tick_now(self) -> None:
        self._hurried = True
        self._desk.wakeup.rescheduled.set()

    def stop(self) -> None:
        self._stopped = True
        self._desk.wakeup.rescheduled.set()
        if self._thread.is_alive():
            self._thread.join()

    def _run(self) -> None:
        wakeup, next_tick = self._desk.wakeup, 0.0
        while True:
            wakeup.rescheduled.clear()
            if self._stopped:
                break
            if self._hurried or monotonic() >= next_tick:
                self._hurried = False
                next_tick = self._tick()
            if wakeup.take_ring():
                with suppress(WorkqueueError):  # the read then ends by itself, within a second
                    self._store.nudge()
            wakeup.rescheduled.wait(max(0, min(next_tick, wakeup.ring_at) - monotonic()))
        self._store.connection.close()

    def _tick(self) -> float:
        """Renew all, and return when to do so next."""
        desk, began = self._desk, monotonic()
        period = desk.options.renewal_period
        try:
            leases = [lease for lease in desk.held.copy().values() if not lease.is_lost]
            entries, counts = [each.entry for each in leases], [each.count for each in leases]
            refused = self._store.renew(self._record(), entries, counts)
        except Exception as error:
            desk.metrics.count(catalogue.RENEWAL_ERRORS)
            return monotonic() + min(period, self._outage.failed(self, error))
        for lease in leases if refused else ():
            # One that was settled meanwhile is refused too; its settlement tells the truth.
            if lease.entry in refused and lease.settlement is None:
                desk.mark_lost(lease, "renewal")
        desk.renewed_at = began
        desk.metrics.observe(catalogue.RENEWAL, [monotonic() - began])
        self._outage.succeeded(self)
        return began + period
