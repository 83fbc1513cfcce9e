"""The leases that a worker has in hand."""

import logging
import os
from collections import deque
from contextlib import suppress
from itertools import islice
from time import time

from workers.broker.settle.requests import SettleRequest
from workers.core.clock import monotonic
from workers.core.settlement import GIVE_BACK, Settlement
from workers.core.units import to_millis
from workers.engine.context import WorkerContext
from workers.engine.delivery import LOCK, Delivery
from workers.engine.pacer import pacer_for
from workers.engine.slots import Slots
from workers.engine.timed_runs import RunsInProgress, TimedRuns
from workers.telemetry import catalogue

log = logging.getLogger(__name__)

# How long a finished lease may wait for a blocking read to end by itself.
_LINGER = 0.02
_LEASES_PUBLISHED = 5


class HeldLeases:
    """A lease goes from `prefetched` through a lane to `finished`, and is in `all` throughout.

    So a message costs two deque operations and no lock.
    """

    def __init__(self, context: WorkerContext, slots: Slots, runs: RunsInProgress | None) -> None:
        self.all: dict[bytes, Delivery] = {}  # the dispatcher writes; others read a copy
        self.prefetched: deque[Delivery] = deque()  # the dispatcher adds; lanes take
        self.finished: deque[Delivery] = deque()  # any thread adds; the dispatcher takes
        self.refill_at = 0  # the dispatcher writes
        self.refusals = 0  # lanes write, under LOCK
        # How to settle those past their timeout. The watchdog writes; others read a copy.
        self.overdue: dict[Delivery, SettleRequest | None] = {}
        options = context.options
        self.pacer = pacer_for(options)
        self._has_timeouts = bool(context.consumer.shortest_timeout(options))
        self.timed_runs = TimedRuns(runs) if runs and self._has_timeouts else None
        self._context = context
        self._slots = slots
        self._wakeup = context.wakeup
        # Under a fleet-wide limit, others are waiting for the place that an ack frees.
        is_limited = options.max_running or options.partition_places or context.consumer.limit_group
        self._linger = 0 if is_limited else _LINGER

    def snapshot(self, limit: int | None = None) -> list[Delivery]:
        """The oldest first. For any thread."""
        return list(islice(self.all.copy().values(), limit))

    def finish(self, lease: Delivery, how: Settlement, now: float) -> None:
        lease.settlement = how
        lease.ended_at = now
        self.finished.append(lease)
        if lease.is_urgent:
            self._wakeup.wake()
        elif not self._wakeup.is_pending and len(self.prefetched) <= self.refill_at:
            self._wakeup.wake(self._linger)

    def finish_deferred(self, lease: Delivery, how: Settlement) -> None:
        self._slots.free()
        if self.timed_runs:
            self.timed_runs.count_deferred(-1)
        self.finish(lease, how, monotonic())
        if self.prefetched:
            self._wakeup.wake()  # for the dispatcher to fill the slot

    def refuse(self, lease: Delivery) -> None:
        """Give back a lease that may not start.

        Nothing may overtake it, so a lease starts only if its claim knew of every refusal.
        """
        self._give_back(lease)
        with LOCK:
            self.refusals += 1
        self._wakeup.wake()

    def give_back_prefetched(self) -> None:
        with suppress(IndexError):
            while True:  # from the far end, so that a lane still gets the earliest
                self._give_back(self.prefetched.pop())

    def note_renewal(self, leases: list[Delivery], refused: set[bytes], asked_at: float) -> None:
        for lease in leases:
            if lease.entry not in refused:
                lease.renewed_at = asked_at
            elif lease.settlement is None:  # or else its settlement tells whether it was lost
                self.mark_lost(lease, "renewal")

    def count_expired(self) -> None:
        """For a worker that is about to be killed, and so will never hear Redis refuse them."""
        for lease in self.snapshot():
            if lease.lost:
                self._count_lost(lease, "it was not renewed in time")

    def mark_lost(self, lease: Delivery, refused: str) -> None:
        self._count_lost(lease, f"Redis refused its {refused}")

    def _count_lost(self, lease: Delivery, cause: str) -> None:
        with LOCK:
            if lease.is_lost:
                return
            lease.is_lost = True
        self._context.metrics.count(catalogue.LOST)
        log.warning(
            "lease lost: %s, so another consumer may be running the message",
            cause,
            extra=lease.log_fields,
        )

    def worker_record(self) -> dict[str, object]:
        """What the worker publishes of itself, for other workers and for `status`."""
        context, now = self._context, monotonic()
        return {
            "visibility": to_millis(context.options.visibility_timeout),
            "renewal": to_millis(context.options.renewal_period),
            "host_time": to_millis(time()),
            "stopping": context.stopping,
            "replica": context.replica,
            "pid": os.getpid(),
            "concurrency": context.options.concurrency,
            "oldest": {
                lease.entry.decode(): (lease.id, now - lease.claim.arrived_at)
                for lease in self.snapshot(_LEASES_PUBLISHED)
            },
            "has_timeouts": self._has_timeouts,
            "overdue": {
                lease.entry.decode(): _charge_for(request)
                for lease, request in self.overdue.copy().items()
                if lease.is_running and request and request.settlement.error
            },
        }

    def _give_back(self, lease: Delivery) -> None:
        if self.pacer and not lease.start:
            lease.start = self.pacer.unused_start(lease)
        self.finish(lease, GIVE_BACK, 0)


def _charge_for(timeout: SettleRequest) -> dict[str, object]:
    """What `charge` in lua/lib/recovery.lua needs, should the lease expire before it is settled."""
    how = timeout.settlement
    error = (how.error or "").partition("\n")[0]
    charge = {"count": timeout.delivery_count, "error": error, "cause": how.cause}
    charge["delay"] = to_millis(how.delay)
    return {**charge, "reason": how.reason, "keep": timeout.facts.get("keep")}
