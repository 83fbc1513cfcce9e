"""Runs one consumer inside any program."""

import logging
import threading
import time
from concurrent.futures import wait
from typing import Any, Self

from workers import config
from workers.api.client import BaseQueue, client_of
from workers.api.worker_lease import WorkerLease
from workers.core.callables import is_async
from workers.core.clock import monotonic
from workers.core.errors import ConfigurationError, RedisUnavailableError
from workers.core.units import Duration, to_seconds
from workers.declarations import registry
from workers.engine.engine import Engine
from workers.engine.health.gauges import QueueGauges, worker_gauges
from workers.features.schedules import declared
from workers.features.schedules.scheduler import Scheduler
from workers.telemetry import otlp
from workers.telemetry.metrics import Snapshot, Totals
from workers.telemetry.readings import Readings

log = logging.getLogger(__name__)

_LAST_EXPORT = 0.7


class Worker:
    """A queue's consumer and schedules, on threads of this process. `with` starts and closes it.

    A thread cannot be killed, so it refuses `timeout` on a sync handler, and has no stall timeout
    or recycling. If it loses one of its own threads, it finishes its work and closes.
    """

    def __init__(self, queue: BaseQueue[Any]) -> None:
        self._consumer = registry.consumer_of(client_of(queue).spec)
        self._settings = config.current()
        options = self._consumer.options(self._settings)
        for task, function in self._consumer.functions.items():
            if self._consumer.options_of(task, options).timeout and not is_async(function):
                what = f"the sync task {task!r}" if task else "a sync handler"
                raise ConfigurationError(
                    f"queue {queue.key!r}: a thread cannot be killed, so Worker cannot enforce "
                    f"timeout on {what}. Make it async, or run it with python -m supervisor."
                )
        self._scheduler = Scheduler(declared.schedules([queue.key]))
        self._engine: Engine | None = None
        self._exporter: otlp.Exporter | None = None
        self._used = threading.Lock()
        self._closed = threading.Lock()

    def start(self) -> None:
        """Return once the lifespan is entered and Redis has answered, or raise the cause.

        It starts only once.
        """
        if not self._used.acquire(blocking=False):
            raise RuntimeError("a Worker starts only once: make a new one")
        engine = self._engine = Engine(self._consumer, self._settings, WorkerLease)
        engine.boot()
        try:
            if not wait([engine.booted], self._settings.boot_timeout).done:
                if outage := engine.stats().outage:
                    raise RedisUnavailableError(outage)
                raise TimeoutError("the lifespan was not entered within WORKQUEUE_BOOT_TIMEOUT")
            for warning in engine.booted.result():
                log.warning(warning, extra={"queue": self._consumer.key})
        except BaseException:
            engine.close()
            raise
        self._exporter = otlp.start_exporter(_Collector(engine), engine.name)
        engine.admit()
        self._scheduler.start()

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
            self._engine.close()
            wait([self._engine.closed], deadline - monotonic())
            if self._exporter:
                self._exporter.close(min(_LAST_EXPORT, max(0, deadline - monotonic())))
        return self._engine.closed.done()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Collector:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._totals = Totals.zeros([engine.key])
        self._started_at = time.time()
        self._readings = Readings(QueueGauges({engine.key: engine.admin}).read)

    def __call__(self) -> Snapshot:
        self._totals.add(self._engine.metrics.take())
        gauges = self._readings.gauges() | worker_gauges(self._engine.key, [self._engine.stats()])
        return Snapshot(self._totals.copy(), gauges, self._started_at)
