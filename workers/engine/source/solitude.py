"""Keeps a worker from claiming while it, or another of its replica, has to become empty.

That is for a suspected poison message, which must run alone, and for a handler that only a kill can
stop, which must take no other with it.
"""

import threading
from collections.abc import Sequence

from workers.broker.claim.claiming import Poll
from workers.core.clock import monotonic
from workers.engine.shared.context import WorkerContext
from workers.engine.shared.run import Run
from workers.engine.shared.wakeup import Wakeup
from workers.engine.source.emptying import Emptying
from workers.engine.source.held import HeldLeases
from workers.engine.source.seat import Seated

FOR_A_SUSPECT = (b"alone", b"making_room", b"clearing")
_SUSPECT = "a suspected poison message"
# A queue that no poll has shown to need the worker for so long lets the others go on.
_NEED_LASTS = 3.0


class Solitude:
    """For the dispatchers' threads."""

    def __init__(self, seated: Seated) -> None:
        self.queues: Sequence[HeldLeases] = ()
        self.is_stuck = False  # the watchdog writes
        self._seated = seated
        self._lock = threading.Lock()  # guards the fields below, and the seat
        self._holders: set[int] = set()  # the positions of the queues that have claims
        self._claiming: set[Wakeup] = set()  # the dispatchers that may be making one
        self._suspects_queue: int | None = None
        self._suspects_state = b""
        self._needed_until = 0.0
        self._emptying = Emptying()

    @property
    def alone_for(self) -> int | None:
        return self._seated.alone_for

    @property
    def queues_at_work(self) -> int:
        return len(self._holders)

    def may_claim(self, queue: WorkerContext, *, has_claims: bool) -> bool:
        """Call it before each claim, and after each settlement."""
        with self._lock:
            (self._holders.add if has_claims else self._holders.discard)(queue.position)
            self._claiming.discard(queue.wakeup)
            is_seat_free = self._seated.may_claim(
                has_claims=bool(self._holders), is_claiming=bool(self._claiming)
            )
            if not is_seat_free or self._makes_way_for_a_suspect(queue):
                queue.condition.limited_by(_SUSPECT)
            elif not (self.is_stuck and self._emptying.should_wait_for(self._neighbours())):
                self._claiming.add(queue.wakeup)
                return True
        return False

    def claims_no_more(self, dispatcher: Wakeup) -> None:
        """Until it next asks whether it may."""
        with self._lock:
            self._claiming.discard(dispatcher)

    def has_company(self, queue: WorkerContext) -> bool:
        """Whether another queue of the worker has claims, or may be making one."""
        with self._lock:
            return bool(self._holders - {queue.position} or self._claiming - {queue.wakeup})

    def claimed(self, queue: WorkerContext) -> None:
        with self._lock:
            self._holders.add(queue.position)
            self._seated.claimed()

    def polled(self, queue: WorkerContext, poll: Poll) -> None:
        with self._lock:
            if self._suspects_queue in (None, queue.position):
                self._seated.need_replica(poll.needs_replica)
                self._suspects_queue = queue.position if poll.state in FOR_A_SUSPECT else None
                self._suspects_state, self._needed_until = poll.state, monotonic() + _NEED_LASTS

    def leave(self) -> None:
        self._seated.leave()

    def _makes_way_for_a_suspect(self, queue: WorkerContext) -> bool:
        if self._suspects_queue in (None, queue.position):
            return False
        if self._suspects_state == b"alone" and self._suspects_queue in self._holders:
            return True
        if monotonic() >= self._needed_until:
            self._suspects_queue = None
            return False
        return self._emptying.should_wait_for(self._neighbours())

    def _neighbours(self) -> set[Run]:
        return {
            run
            for held in self.queues
            for run in held.snapshot()
            if run.is_at_work and run not in held.overdue
        }
