"""Keeps a message from starting if it was cancelled while it waited in this worker."""

from collections.abc import Iterator, Set
from time import monotonic
from typing import NamedTuple

from workers.engine.context import WorkerContext
from workers.engine.delivery import Delivery
from workers.engine.pacer import Pacer
from workers.store.cancelling import NOTICE

_BETWEEN_LOOKS = 0.0005
# From a lane's question until the heartbeat sends it, and from the answer until the lane wakes.
_HAND_OFFS = 0.003


class _Answer(NamedTuple):
    entries: Set[bytes] | None  # None if Redis could not be asked
    at: float
    took: float


class Cancels:
    """Lanes ask, and the heartbeat answers."""

    def __init__(self, context: WorkerContext) -> None:
        self.is_asked = False
        self._context = context
        self._last = _Answer(None, 0, 0)

    def answer(self, entries: Set[bytes] | None, asked_at: float) -> None:
        self._last = _Answer(entries, monotonic(), monotonic() - asked_at)

    def waits(self, lease: Delivery, pacer: Pacer | None) -> Iterator[float]:
        """The lane sleeps for each of these. The lease may then start, unless `start_by` is 0."""
        if is_stale(lease) and not self._is_recent():
            yield from self._until_answered()
            if not self._is_recent():
                lease.start_by = 0
                return
        if pacer:
            yield from self._asking_near_the_end(pacer.waits(lease))
        last = self._last
        if last.entries and lease.entry in last.entries:
            lease.start_by = 0

    def _is_recent(self) -> bool:
        last = self._last
        return last.entries is not None and monotonic() < last.at + NOTICE

    def _ask(self) -> None:
        self.is_asked = True
        self._context.wakeup.rescheduled.set()

    def _until_answered(self) -> Iterator[float]:
        before = self._last
        self._ask()
        while self._last is before and not self._context.stopping:
            yield _BETWEEN_LOOKS

    def _asking_near_the_end(self, pacing: Iterator[float]) -> Iterator[float]:
        """A reserved start cannot wait for the answer, so the question goes a little ahead."""
        lead = min(self._last.took + _HAND_OFFS, NOTICE / 2)
        for seconds in pacing:
            if seconds > 2 * lead:
                yield seconds - lead
                self._ask()
            else:
                yield seconds


def is_stale(lease: Delivery) -> bool:
    """Whether its claim no longer shows that it is not cancelled."""
    return monotonic() > lease.claim.arrived_at + NOTICE
