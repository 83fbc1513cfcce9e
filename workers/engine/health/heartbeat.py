"""Renews a worker's leases on one server, on a thread and a connection that run no app code."""

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from workers.broker.server.eviction import EvictionWatch
from workers.core.clock import monotonic
from workers.core.errors import WorkqueueError
from workers.engine.health.outage import Outage
from workers.engine.health.renewals import Renewals
from workers.engine.shared.context import Shared
from workers.engine.shared.wakeup import Wakeup
from workers.redis.connection import Connection
from workers.telemetry import catalogue


@dataclass(eq=False)
class Heartbeat:
    _worker: Shared
    _queues: Sequence[Renewals]
    _connection: Connection
    _wakeup: Wakeup
    _outage: Outage
    _busy_slots: Callable[[], int]

    def __post_init__(self) -> None:
        self._by_key = {each.context.consumer.key: each for each in self._queues}
        self._period = min(each.context.options.renewal_period for each in self._queues)
        self._eviction = EvictionWatch()
        self._stopped = False
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        self._thread = self._worker.failstop.start_thread("heartbeat", self._run)

    def stop(self) -> None:
        self._stopped = True
        self._wakeup.rescheduled.set()
        if self._thread:
            self._thread.join()

    def _run(self) -> None:
        wakeup, next_tick = self._wakeup, 0.0
        while True:
            wakeup.rescheduled.clear()
            if self._stopped:
                break
            if monotonic() >= next_tick or any(each.is_hurried for each in self._queues):
                next_tick = self._tick()
                if not self._outage.cause:
                    self._eviction.report(self._connection, list(self._by_key))
            for each in self._queues:
                each.check_in_if_asked()
            if wakeup.take_interrupt():
                with suppress(WorkqueueError):  # the read then ends by itself, within seconds
                    self._by_key[wakeup.listens_to].store.wake()
            wakeup.rescheduled.wait(max(0, min(next_tick, wakeup.interrupt_at) - monotonic()))
        self._connection.close()

    def _tick(self) -> float:
        """Renew all, and return when to do so next."""
        began = monotonic()
        for each in self._queues:
            each.is_hurried = False
        if errors := self._renew_all():
            for each in errors:
                each.context.metrics.count(catalogue.RENEWAL_ERRORS)
            pause = max(self._outage.failed(self, error) for error in set(errors.values()))
            return monotonic() + min(self._period, pause)
        self._outage.succeeded(self)
        if self._worker.activity.is_idle:
            self._worker.host.request_report()
        return began + self._period

    def _renew_all(self) -> dict[Renewals, WorkqueueError]:
        """A refusal is one queue's own, and holds up no other. An outage is everyone's."""
        common = {"busy": self._busy_slots()} if self._worker.workload.pool else {}
        idle = [each for each in self._queues if not each.has_leases]
        left = [each for each in self._queues if each not in idle]
        if not (len(idle) > 1 and self._announce(idle, common)):
            left += idle
        errors: dict[Renewals, WorkqueueError] = {}
        for at, each in enumerate(left):
            try:
                each.renew(common)
            except WorkqueueError as error:
                if self._connection.is_down:
                    return errors | dict.fromkeys(left[at:], error)
                errors[each] = error
        return errors

    def _announce(self, idle: Sequence[Renewals], common: Mapping[str, object]) -> bool:
        began = monotonic()
        try:
            idle[0].store.announce({each.store: {**each.record(), **common} for each in idle})
        except WorkqueueError:
            return False
        for each in idle:
            each.renewed(began)
        return True
