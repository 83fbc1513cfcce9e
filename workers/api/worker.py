"""Runs one worker inside any program."""

import asyncio
import logging
import threading
import time
from concurrent.futures import wait
from typing import Any, Self

from workers import config
from workers.api.client import BaseQueue
from workers.api.outbox import address_of
from workers.api.pool import Pool, consumers_of
from workers.api.worker_lease import WorkerLease
from workers.core.callables import is_async
from workers.core.clock import monotonic
from workers.core.errors import ConfigurationError, RedisUnavailableError
from workers.core.units import Duration, to_seconds
from workers.declarations.consumer import Consumer
from workers.declarations.options import QueueOptions
from workers.declarations.pools import workloads
from workers.engine.engine import Engine
from workers.engine.health.gauges import QueueGauges, worker_gauges
from workers.engine.shared.context import Host
from workers.features.outbox.relay import Relays
from workers.features.schedules import declared
from workers.features.schedules.scheduler import Scheduler
from workers.telemetry import otlp
from workers.telemetry.metrics import Snapshot, Totals
from workers.telemetry.readings import Readings

log = logging.getLogger(__name__)

_LAST_EXPORT = 0.7


class Worker:
    """A queue's or a pool's consumers and schedules, on threads of this process.

    `with` starts and closes it. So does `async with`, and then async handlers, gates and lifespans
    run on the caller's event loop. A thread cannot be killed, so it refuses `timeout` on a sync
    handler, and has no stall timeout or recycling. If it loses one of its own threads, it finishes
    its work and closes.
    """

    def __init__(self, queue: BaseQueue[Any] | Pool) -> None:
        self._settings = config.current()
        (self._workload,) = workloads(consumers_of([queue], self._settings), self._settings)
        for member in self._workload.members:
            _refuse_sync_timeouts(*member)
        self._scheduler = Scheduler(declared.schedules(self._workload.keys))
        self._relays = Relays(address_of)
        self._engine: Engine | None = None
        self._exporter: otlp.Exporter | None = None
        self._used = threading.Lock()
        self._closed = threading.Lock()

    def start(self) -> None:
        """Return once the lifespan is entered and Redis has answered, or raise the cause.

        It starts only once.
        """
        self._boot(self._new_engine(Host()))

    async def astart(self) -> None:
        """The same as `start`, and async code will run on this event loop. End it with `aclose`."""
        engine = self._new_engine(Host(lends_loop=True))
        try:
            await asyncio.to_thread(self._boot, engine)
        except asyncio.CancelledError:
            engine.close()
            raise

    def await_quiescent(self, timeout: Duration) -> bool:
        """Stop claiming, and wait for the work in hand. Nothing that still runs is released."""
        if self._engine is None:
            return True
        self._scheduler.stop()
        self._engine.stop_claiming()
        return self._engine.quiescent.wait(to_seconds(timeout))

    def close(self, timeout: Duration = 10) -> bool:
        """Stop, and return whether all has ended. Only the first call waits.

        After False, leases are still renewed and the lifespan stays open until the handlers end.
        """
        deadline = monotonic() + to_seconds(timeout)
        self._used.acquire(blocking=False)
        if self._engine is None:
            return True
        if self._closed.acquire(blocking=False):
            self._scheduler.stop()
            self._relays.stop()
            self._engine.close()
            wait([self._engine.closed], deadline - monotonic())
            if self._exporter:
                self._exporter.close(min(_LAST_EXPORT, max(0, deadline - monotonic())))
        return self._engine.closed.done()

    async def aclose(self, timeout: Duration = 10) -> bool:
        """The same as `close`, for async code."""
        return await asyncio.to_thread(self.close, timeout)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        await self.astart()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _new_engine(self, host: Host) -> Engine:
        if not self._used.acquire(blocking=False):
            raise RuntimeError("a Worker starts only once: make a new one")
        self._engine = Engine(self._workload, self._settings, WorkerLease, host)
        self._engine.boot()
        return self._engine

    def _boot(self, engine: Engine) -> None:
        try:
            if not wait([engine.booted], self._settings.boot_timeout).done:
                if engine.outage:
                    raise RedisUnavailableError(engine.outage)
                raise TimeoutError("the lifespan was not entered within WORKQUEUE_BOOT_TIMEOUT")
            for warning in engine.booted.result():
                log.warning(warning, extra={"queue": self._workload.name})
        except BaseException:
            engine.close()
            raise
        if not engine.is_stopping:
            self._exporter = otlp.start_exporter(_Collector(engine, self._relays), engine.name)
            self._relays.start()
            engine.admit()
            self._scheduler.start()


def _refuse_sync_timeouts(consumer: Consumer, options: QueueOptions) -> None:
    for task, function in consumer.functions.items():
        if consumer.options_of(task, options).timeout and not is_async(function):
            what = f"the sync task {task!r}" if task else "a sync handler"
            raise ConfigurationError(
                f"queue {consumer.key!r}: a thread cannot be killed, so Worker cannot enforce "
                f"timeout on {what}. Use soft_timeout, make it async, or run it with "
                "python -m supervisor."
            )


class _Collector:
    def __init__(self, engine: Engine, relays: Relays) -> None:
        self._engine, self._relays = engine, relays
        self._totals = Totals.zeros(engine.workload.keys)
        self._started_at = time.time()
        self._readings = Readings(QueueGauges(engine.admins).read)

    def __call__(self) -> Snapshot:
        self._totals.add(self._engine.take_metrics())
        gauges = self._readings.gauges() | self._relays.gauges(self._engine.workload.keys)
        for key, stats in self._engine.stats().items():
            gauges |= worker_gauges(key, [stats])
        return Snapshot(self._totals.copy(), gauges, self._started_at)
