"""Acts in Redis for workers that cannot: renews for the silent, and releases for the dead."""

import logging
import threading
from collections.abc import Callable, Mapping, Set
from functools import partial

from supervisor.ipc import messages
from workers.broker.leases import LeaseStore
from workers.broker.replies import text_of
from workers.broker.settle.requests import SettleRequest
from workers.core.clock import monotonic
from workers.core.envelope import ID_FIELD
from workers.core.units import format_duration, to_millis
from workers.declarations.consumer import Consumer
from workers.declarations.options import QueueOptions
from workers.declarations.task_spec import task_named_in
from workers.engine.execution.failures import charge
from workers.engine.health.outage import Outage
from workers.engine.source.reporting import report_recovery
from workers.features.figures.timeouts import count_timeouts
from workers.redis.address import Address
from workers.redis.connection import Connection
from workers.telemetry import catalogue
from workers.telemetry.metrics import MetricBuffer

log = logging.getLogger(__name__)

# A silent worker cannot hear of a forced cancel, so that is looked for with each renewal.
_LONGEST_PAUSE = 1.0


class LeaseProxy:
    """A thread and a connection for one server, so that one that hangs holds up no other."""

    def __init__(
        self,
        address: Address,
        consumers: Mapping[str, Consumer],
        options: Mapping[str, QueueOptions],
        report: Callable[[object], None],
    ) -> None:
        self._connection = Connection(address, "wq-sidecar")
        self._consumers = consumers
        self._options = options
        self._report = report
        self._releases: list[messages.Release] = []
        self._silent: Set[tuple[str, str]] = set()
        self._changed = threading.Event()
        threading.Thread(target=self._run, name="workqueue-proxy", daemon=True).start()

    @property
    def is_idle(self) -> bool:
        return not self._releases

    def release(self, order: messages.Release) -> None:
        self._releases.append(order)
        self._changed.set()

    def renew_for(self, queues_and_workers: Set[tuple[str, str]]) -> None:
        if queues_and_workers != self._silent:
            self._silent = queues_and_workers
            self._changed.set()

    def _run(self) -> None:
        """Each task is tried by itself, so that one queue's fault holds up no other queue."""
        outage = Outage("")
        while True:
            self._changed.clear()
            silent = self._silent
            tasks = [partial(self._renew, queue, worker) for queue, worker in silent]
            tasks += [partial(self._release, order) for order in self._releases.copy()]
            pauses = [
                min(self._options[queue].renewal_period, _LONGEST_PAUSE) for queue, _ in silent
            ]
            for task in tasks:
                try:
                    task()
                except Exception as error:
                    pauses.append(outage.failed(self, error))
            if tasks and len(pauses) == len(silent):
                outage.succeeded(self)
            self._changed.wait(min(pauses, default=None))

    def _renew(self, queue: str, worker: str) -> None:
        store, began = self._store(queue, worker), monotonic()
        store.renew_for()
        self._report(messages.Renewed(worker, queue, began, is_forced=bool(store.forced())))

    def _release(self, order: messages.Release) -> None:
        store, metrics = self._store(order.queue, order.worker), MetricBuffer(order.queue)
        store.create_group()  # Redis may have been flushed meanwhile
        requests = (
            [self._timeout_of(order.queue, *order.timed_out, store)]
            if order.timed_out
            else order.requests
        )
        results = store.settle(requests)
        for request, result in zip(requests, results, strict=True):
            how, task = request.settlement, request.task or ""
            if how.outcome and result in (b"done", b"parked"):
                metrics.count(catalogue.MESSAGES, label=how.outcome)
                if task:
                    metrics.count(catalogue.TASK_MESSAGES, label=how.outcome, task=task)
            if result == b"parked":
                fields = {
                    "queue": order.queue,
                    "message_id": text_of(request.own.get(ID_FIELD, request.entry)),
                    "task": task,
                }
                log.error("parked: %s", how.reason_for_log, extra=fields)
        count_timeouts(store, requests, results)
        recovery = store.release(
            crashed=order.crashed,
            is_own=order.is_own,
            had_claims=order.had_claims,
            ended=order.ended,
        )
        report_recovery(recovery, order.queue, metrics, "of a worker that is gone")
        self._releases.remove(order)
        self._report(messages.Released(order.worker, order.queue, metrics.take()))

    def _timeout_of(self, queue: str, entry: bytes, count: int, store: LeaseStore) -> SettleRequest:
        """What the worker would have asked for, had the run not held the GIL."""
        consumer = self._consumers[queue]
        task = task_named_in(store.payload_of(entry)) if consumer.tasks else None
        options = consumer.options_of(task, self._options[queue])
        limit = format_duration(options.timeout or 0)
        error = f"TimeoutError: the handler held the GIL past its timeout of {limit}"
        how = charge(error, store.failures_of(entry), options, is_timeout=True)
        facts = {"by_proxy": True, "ran_for": options.timeout}
        request = SettleRequest(entry, count, how, facts=facts)
        if task in consumer.tasks:
            request.task, request.keep = task, to_millis(options.keep_result or 0)
        return request

    def _store(self, queue: str, worker: str) -> LeaseStore:
        return LeaseStore(self._connection, queue, self._options[queue], worker)
