"""Keeps a message from starting if it was cancelled while it waited in this worker."""

import math
from collections.abc import Iterator, Set
from typing import NamedTuple

from workers.broker.settle.cancelling import NOTICE
from workers.core.clock import monotonic
from workers.engine.shared.context import WorkerContext
from workers.engine.shared.run import Run
from workers.engine.source.pacer import Pacer

_BETWEEN_LOOKS = 0.0005
# From a lane's question until the heartbeat sends it, and from the answer until the lane wakes.
_HAND_OFFS = 0.003


class _Answer(NamedTuple):
    entries: Set[bytes] | None  # None if Redis could not be asked
    at: float


class Cancels:
    """Lanes ask, and the heartbeat answers."""

    def __init__(self, context: WorkerContext) -> None:
        self.is_asked = False
        self._context = context
        self._last = _Answer(None, 0)
        self._round_trip: float | None = None  # the quickest

    def answer(self, entries: Set[bytes] | None, asked_at: float) -> None:
        now = monotonic()
        if entries is not None:
            self._round_trip = min(self._round_trip or math.inf, now - asked_at)
        self._last = _Answer(entries, now)

    def waits(self, run: Run, pacer: Pacer | None) -> Iterator[float]:
        """The lane sleeps for each of these. The run may then start, unless `start_by` is 0."""
        if not self._has_news_of(run):
            yield from self._until_answered()
        if pacer:
            yield from self._asking_near_the_end(pacer.waits(run))
        if not self._has_news_of(run) or run.message.entry in (self._last.entries or ()):
            run.start_by = 0

    def _has_news_of(self, run: Run) -> bool:
        last = self._last
        heard_at = max(run.message.claim.arrived_at, 0 if last.entries is None else last.at)
        return monotonic() < heard_at + NOTICE + (self._round_trip or 0)

    def _ask(self) -> None:
        self.is_asked = True
        self._context.wakeup.rescheduled.set()

    def _until_answered(self) -> Iterator[float]:
        before = self._last
        self._ask()
        while self._last is before and not self._context.worker.stopping:
            yield _BETWEEN_LOOKS

    def _asking_near_the_end(self, pacing: Iterator[float]) -> Iterator[float]:
        """A reserved start cannot wait for the answer, so the question goes a little ahead."""
        lead = (self._round_trip or 0) + _HAND_OFFS
        for seconds in pacing:
            if seconds > _HAND_OFFS:
                yield max(0, seconds - lead)
                self._ask()
                break
            yield seconds
        yield from pacing


def is_stale(run: Run) -> bool:
    """Whether its claim no longer shows that it is not cancelled."""
    return monotonic() > run.message.claim.arrived_at + NOTICE
