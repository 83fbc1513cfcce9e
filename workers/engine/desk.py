"""What a worker's threads share: the leases in hand, and the slots to work on them."""

import logging
import math
import threading
from collections import deque
from collections.abc import Callable
from time import monotonic
from typing import Any

from workers.core.consumer import Consumer
from workers.core.settings import QueueOptions
from workers.core.settlement import GIVE_BACK, Settlement
from workers.engine.delivery import Delivery
from workers.engine.wakeup import Wakeup
from workers.store.address import Address
from workers.store.keys import keys_of
from workers.telemetry import catalogue
from workers.telemetry.metrics import MetricBuffer

log = logging.getLogger(__name__)

# How long a finished lease may wait for a blocking read to end by itself.
_LINGER = 0.02


class Desk:
    """A lease goes from `backlog` through a lane to `finished`, and is `held` all the while.

    A lane is a thread or a chain of tasks that keeps one slot for as long as the backlog lasts,
    so a message costs two deque operations and no lock. A deferred lease takes its lane's slot.
    """

    def __init__(self, consumer: Consumer, options: QueueOptions, address: Address) -> None:
        self.consumer = consumer
        self.options = options
        self.address = address
        self.keys = keys_of(consumer.key)
        self.metrics = MetricBuffer(consumer.key)
        self.wakeup = Wakeup()
        self.lock = threading.RLock()  # re-entrant, as a finalizer may settle a lease

        self.held: dict[bytes, Delivery] = {}  # written by the dispatcher alone
        self.backlog: deque[Delivery] = deque()
        self.finished: deque[Delivery] = deque()
        self.refill_at = 0

        self.resources: Any = None
        self.stopping = False
        # What was claimed before this may not start: it would overtake a lease that was refused.
        self.void_before = 0.0
        self.renewed_at = monotonic()
        self.renewed_for_at: Callable[[], float] = lambda: 0
        self.start_lane: Callable[[], None] = lambda: None
        self.on_failure: Callable[[Delivery, BaseException], None] = lambda lease, error: None

        self.lane_is_starting = False
        self._busy_slots = 0
        self._busy_seconds = 0.0
        self._busy_counted_at = monotonic()
        # Under a fleet-wide cap, others are waiting for the place that an ack frees.
        self._linger = 0 if options.max_running or consumer.upstream else _LINGER

    def open_lane(self) -> None:
        """Start one lane if there is work and a slot for it. Each lane then opens the next."""
        with self.lock:
            if self.lane_is_starting or not self.backlog or not self.take_slot():
                return
            self.lane_is_starting = True
        self.start_lane()

    def first_for_lane(self) -> Delivery | None:
        self.lane_is_starting = False
        lease = self.next_for_lane()
        if lease is None:
            self.wakeup.nudge(self._linger)
        else:
            self.open_lane()
        return lease

    def next_for_lane(self) -> Delivery | None:
        """The next lease, or None, in which case the lane's slot has been freed."""
        try:
            return self.backlog.popleft()
        except IndexError:
            self._free_slot()
            return None

    def take_slot(self) -> bool:
        with self.lock:
            if self._busy_slots == self.options.concurrency:
                return False
            self._change_busy_slots(+1)
            return True

    def finish(self, lease: Delivery, how: Settlement, now: float) -> None:
        lease.settlement = how
        lease.ended_at = now
        self.finished.append(lease)
        if not self.wakeup.raised and len(self.backlog) <= self.refill_at:
            self.wakeup.nudge(self._linger)

    def defer(self, lease: Delivery) -> bool:
        """Leave the lane's slot to the lease. False if it has been settled already."""
        with self.lock:
            lease.is_deferred = lease.requested is None
            return lease.is_deferred

    def request(self, lease: Delivery, how: Settlement) -> bool:
        """Settle from outside the lane. Returns whether this was the first settlement."""
        with self.lock:
            if lease.requested or lease.settlement:
                return False
            lease.requested = how
            if not lease.is_deferred:
                return True
        self._free_slot()
        self.finish(lease, how, monotonic())
        return True

    def refuse(self, lease: Delivery) -> None:
        """Give back a lease that may not start, and with it all behind it, to keep their order."""
        self.finish(lease, GIVE_BACK, 0)
        self.void_before = math.inf  # until the dispatcher has given back the backlog
        self.wakeup.nudge()

    def give_back_backlog(self) -> None:
        try:
            while True:  # from the far end, so that a lane still gets the earliest
                self.finish(self.backlog.pop(), GIVE_BACK, 0)
        except IndexError:
            pass

    def mark_lost(self, lease: Delivery, refused: str) -> None:
        with self.lock:
            if lease.is_lost:
                return
            lease.is_lost = True
        self.metrics.count(catalogue.LOST)
        log.warning(
            "lease lost: Redis refused its %s, so another consumer may be running the message",
            refused,
            extra=lease.log_fields,
        )

    def busy_seconds(self) -> float:
        with self.lock:
            self._change_busy_slots(0)
            return self._busy_seconds

    def _free_slot(self) -> None:
        with self.lock:
            self._change_busy_slots(-1)
        self.open_lane()  # for work that arrived while the slot still looked busy

    def _change_busy_slots(self, change: int) -> None:
        now = monotonic()
        self._busy_seconds += self._busy_slots * (now - self._busy_counted_at)
        self._busy_counted_at = now
        self._busy_slots += change
