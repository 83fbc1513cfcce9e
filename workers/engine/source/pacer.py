"""Keeps a worker's starts to the moments that Redis has counted toward the queue's `rate`.

A poll reserves one start for each message that it claims, now or a little ahead, so that the
round trip is not added to the interval. A start is good for a short while, and for any message.

Under a rate such as `1/10ms`, a busy host often wakes a lane later than that. So a start may be
late for as long as the next is this worker's too, and a poll replaces one that was still missed.
"""

import math
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from workers.broker.claim.claiming import Poll
from workers.core.clock import monotonic
from workers.core.units import Rate
from workers.declarations.options import QueueOptions
from workers.engine.shared.run import Run
from workers.engine.source.batching import MOST_AHEAD
from workers.engine.source.clock import RedisClock
from workers.features.limits.rates import Reservation, start_slack
from workers.features.partitions.options import partition_slack

LONGEST_LEAD = 0.125
# From a reply's arrival until a lane is ready, and from a timer until its poll is sent.
_HAND_OFF, _POLL_DELAY = 0.001, 0.02
# Stands for a start that must not be returned to Redis, since a late start may have used it.
_KEPT = b"kept"


@dataclass(slots=True)
class _Start:
    time: bytes  # as Redis has it
    opens_at: float
    closes_at: float


def pacer_for(options: QueueOptions) -> "Pacer | None":
    if options.rate and options.partial_rates:
        return OwnStartPacer(options.rate, min(map(partition_slack, options.partial_rates)))
    return Pacer(options.rate) if options.rate else None


class Pacer:
    """The dispatcher adds starts, and lanes take them. None is ever `most_late` seconds late."""

    def __init__(self, rate: Rate, most_late: float = math.inf) -> None:
        self._rate = rate
        slack = min(start_slack(rate), most_late)
        # A third of the slack is for the way from here into the handler.
        self._margin = slack / 3
        self._window = slack - self._margin
        self._longest_window = most_late - self._margin
        self._has_short_interval = rate.seconds < LONGEST_LEAD
        self._reserved: deque[_Start] = deque()
        self._missed: deque[_Start] = deque(maxlen=MOST_AHEAD)
        self._last = _Start(b"", -math.inf, -math.inf)
        self._gives_up_at = 0.0  # on waiting for the next poll to replace a missed start
        self._lock = threading.Lock()  # guards the times of the latest starts
        self._recent: deque[float] = deque(maxlen=min(rate.starts, MOST_AHEAD))

    def reservation(self, clock: RedisClock, held: Iterable[Run]) -> Reservation:
        """No sooner than a lane can be ready, and far enough to last until the next reply."""
        earliest = max(0, clock.jitter + _HAND_OFF - self._window / 2)
        latest, spare = earliest + 2 * clock.round_trip + _POLL_DELAY, 0
        if self._has_short_interval and self._missed:
            unstarted = sum(not (run.start or run.settlement) for run in held)
            if not (spare := max(0, unstarted - len(self._reserved))):
                self._missed.clear()
        return Reservation(min(earliest, LONGEST_LEAD), min(latest, LONGEST_LEAD), spare)

    def add(self, poll: Poll, clock: RedisClock) -> None:
        """Take the starts that a poll reserved."""
        self._reserved.extend(self._starts_at(poll.starts, clock))
        if poll.starts and self._has_short_interval:
            self._gives_up_at = (
                monotonic() + self._rate.seconds + 2 * clock.round_trip + _POLL_DELAY
            )

    def waits(self, run: Run) -> Iterator[float]:
        """The lane sleeps for each of these. If no start is left, the run may not begin."""
        run.start_by = 0
        while not run.start_by:
            try:
                start = self._reserved.popleft()
            except IndexError:
                if monotonic() > min(
                    self._gives_up_at, run.message.claim.arrived_at + 3 * LONGEST_LEAD
                ):
                    return
                yield _HAND_OFF / 2
                continue
            run.start = start.time
            while (seconds := self._try(start, run)) > 0:
                yield seconds

    def note_call(self) -> None:
        """The next start counts from here, however long it took to get to the handler."""
        self._recent[-1] = monotonic()

    def return_start_with(self, run: Run) -> None:
        """Give an unused start, if any, to a run that has none and is going back to Redis."""
        with suppress(IndexError):
            run.start = (self._reserved.pop() if self._reserved else self._missed.popleft()).time

    def _starts_at(self, times: Sequence[bytes], clock: RedisClock) -> Iterator[_Start]:
        is_spaced = self._has_short_interval and self._rate.starts == 1
        for time in times:
            opens_at, last = float(time) / 1000 - clock.offset, self._last
            start = self._last = _Start(time, opens_at, opens_at + self._window)
            # No other worker's start fits between these two.
            if is_spaced and opens_at < last.opens_at + 1.5 * self._rate.seconds:
                last.closes_at = min(start.closes_at, last.opens_at + self._longest_window)
                start.time = _KEPT
            yield start

    def _try(self, start: _Start, run: Run) -> float:
        """Give the run this start or count it as missed, or else return how long to wait."""
        with self._lock:
            now, due, recent = monotonic(), start.opens_at, self._recent
            if len(recent) == self._rate.starts:  # an earlier start may have been late
                spaced = recent[0] + self._rate.seconds + self._margin
                if spaced < due + LONGEST_LEAD:  # or else Redis no longer counts that one
                    due = max(due, spaced)
            if max(now, due) > start.closes_at:
                self._miss(start, run)
            elif now < due:
                return due - now
            else:
                recent.append(now)
                run.start_by = max(now, start.opens_at + self._window) + self._margin
        return 0

    def _miss(self, start: _Start, run: Run) -> None:
        self._missed.append(start)
        run.start = None


class OwnStartPacer(Pacer):
    """Redis also counts each start toward a partition's or task's rate, so it is one message's."""

    def __init__(self, rate: Rate, most_late: float) -> None:
        super().__init__(rate, most_late)
        self._own: dict[bytes, _Start] = {}

    def add(self, poll: Poll, clock: RedisClock) -> None:
        entries = [row[0] for row in poll.claimed]
        self._own.update(zip(entries, self._starts_at(poll.starts, clock), strict=True))

    def waits(self, run: Run) -> Iterator[float]:
        run.start_by = 0
        if start := self._own.pop(run.message.entry, None):
            run.start = start.time
            while (seconds := self._try(start, run)) > 0:
                yield seconds

    def return_start_with(self, run: Run) -> None:
        if start := self._own.pop(run.message.entry, None):
            run.start = start.time

    def _miss(self, start: _Start, run: Run) -> None:
        """The run keeps it, and returns it to Redis as it is given back."""
