"""The leases that a worker has in hand."""

import logging
import os
import threading
from collections import deque
from contextlib import suppress
from itertools import islice
from time import time

from workers.broker.settle.requests import SettleRequest
from workers.core.clock import monotonic
from workers.core.settlement import GIVE_BACK, Settlement
from workers.core.units import to_millis
from workers.core.version import __version__
from workers.engine.shared.context import WorkerContext
from workers.engine.shared.run import Run
from workers.engine.source.pacer import pacer_for
from workers.features.claimed import is_ack_awaited
from workers.telemetry import catalogue

log = logging.getLogger(__name__)

# How long a finished lease may wait for a blocking read to end by itself.
_LINGER = 0.02
_LEASES_PUBLISHED = 5


class HeldLeases:
    """A run goes from `prefetched` through a lane to `finished`, and is in `all` throughout.

    So a message costs two deque operations and no lock.
    """

    def __init__(self, context: WorkerContext) -> None:
        self.all: dict[bytes, Run] = {}  # the dispatcher writes; others read a copy
        self.prefetched: deque[Run] = deque()  # the dispatcher adds; lanes take
        self.finished: deque[Run] = deque()  # any thread adds; the dispatcher takes
        self.refill_at = 0  # the dispatcher writes
        self.refusals = 0  # lanes write, under the lock
        # How to settle those past their timeout. The watchdog writes; others read a copy.
        self.overdue: dict[Run, SettleRequest | None] = {}
        options = context.options
        self.pacer = pacer_for(options)
        self.has_timeouts = bool(context.consumer.shortest_timeout(options))
        self._context = context
        self._lock = threading.Lock()
        self._wakeup = context.wakeup
        # Under a fleet-wide limit, others are waiting for the place that an ack frees.
        limits = options.max_running, options.partition_places, options.task_limits
        self._linger = 0 if any(limits) or context.consumer.limit_group else _LINGER

    def snapshot(self, limit: int | None = None) -> list[Run]:
        """The oldest first. For any thread."""
        return list(islice(self.all.copy().values(), limit))

    def finish(self, run: Run, how: Settlement, now: float) -> None:
        run.finish(how, now)
        self.finished.append(run)
        if run.keep_for or (run.message.own and is_ack_awaited(run.message.own)):
            self._wakeup.wake()  # someone may be waiting, so it is not held back for others
        elif not self._wakeup.is_pending and len(self.prefetched) <= self.refill_at:
            self._wakeup.wake(0 if self._wakeup.is_slot_awaited else self._linger)

    def refuse(self, run: Run) -> None:
        """Give back a lease that may not start.

        Nothing may overtake it, so a lease starts only if its claim knew of every refusal.
        """
        self._give_back(run)
        with self._lock:
            self.refusals += 1
        self._wakeup.wake()

    def give_back_prefetched(self) -> None:
        with suppress(IndexError):
            while True:  # from the far end, so that a lane still gets the earliest
                self._give_back(self.prefetched.pop())

    def note_renewal(self, runs: list[Run], refused: set[bytes], asked_at: float) -> None:
        for run in runs:
            if run.message.entry not in refused:
                run.renewed_at = asked_at
            elif run.settlement is None:  # or else its settlement tells whether it was lost
                self.mark_lost(run, "Redis refused its renewal")

    def count_expired(self) -> None:
        """For a worker that is about to be killed, and so will never hear Redis refuse them."""
        for run in self.snapshot():
            if run.may_be_lost:
                self.mark_lost(run, "it was not renewed in time")

    def mark_lost(self, run: Run, cause: str) -> None:
        if not run.mark_lost():
            return
        self._context.metrics.count(catalogue.LOST)
        log.warning(
            "lease lost: %s, so another consumer may be running the message",
            cause,
            extra=run.log_fields,
        )

    def worker_record(self) -> dict[str, object]:
        """What the worker publishes of itself, for other workers and for `status`."""
        context, worker, now = self._context, self._context.worker, monotonic()
        return {
            "release": __version__,
            "visibility": to_millis(context.options.visibility_timeout),
            "renewal": to_millis(context.options.renewal_period),
            "host_time": to_millis(time()),
            "stopping": worker.stopping,
            "replica": worker.host.replica,
            "pid": os.getpid(),
            "concurrency": context.options.concurrency,
            "pool": worker.workload.pool or None,
            "has_other_queues": len(worker.workload.members) > 1,
            "oldest": {
                run.message.entry.decode(): (run.id, now - run.message.claim.arrived_at)
                for run in self.snapshot(_LEASES_PUBLISHED)
            },
            "has_tasks": bool(context.consumer.tasks),
            "has_timeouts": self.has_timeouts,
            "overdue": {
                run.message.entry.decode(): _charge_for(request)
                for run, request in self.overdue.copy().items()
                if run.phase == "running" and request and request.settlement.error
            },
        }

    def _give_back(self, run: Run) -> None:
        if self.pacer and not run.start:
            self.pacer.return_start_with(run)
        self.finish(run, GIVE_BACK, 0)


def _charge_for(timeout: SettleRequest) -> dict[str, object]:
    """What Redis needs to count the timeout, should the lease expire before it is settled."""
    how = timeout.settlement
    return {
        "count": timeout.delivery_count,
        "error": (how.error or "").partition("\n")[0],
        "cause": how.cause,
        "delay": to_millis(how.delay),
        "reason": how.reason,
        "keep": timeout.keep if timeout.task else None,
    }
