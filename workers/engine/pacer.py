"""Keeps a worker's starts to the moments that Redis has counted toward the queue's `rate`.

A poll reserves one start for each message that it claims, now or a little ahead, so that the
round trip is not added to the interval. A start is good for a short while, and for any message.
Where starts follow each other closely, the next poll replaces one that was missed.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from time import monotonic

from workers.core.units import Rate
from workers.engine.batching import MOST_AHEAD
from workers.engine.clock import RedisClock
from workers.engine.delivery import Delivery
from workers.store.rates import Reservation, start_slack

LONGEST_LEAD = 0.125
# From a reply's arrival until a lane is ready, and from a timer until its poll is sent.
_HAND_OFF, _WAKING = 0.001, 0.01


class Pacer:
    """The dispatcher adds starts, and lanes take them."""

    def __init__(self, rate: Rate) -> None:
        self._rate = rate
        self._slack = start_slack(rate)
        # The rest of the slack is for the way from here into the handler.
        self._window = self._slack * 2 / 3
        self._least_interval = rate.seconds + self._slack - self._window
        # Each start as Redis has it, and when that is by our clock.
        self._reserved: deque[tuple[bytes, float]] = deque()
        self._missed: deque[bytes] = deque(maxlen=MOST_AHEAD)
        self._recent: deque[float] = deque(maxlen=min(rate.starts, MOST_AHEAD))
        self._replaces_missed = rate.seconds < LONGEST_LEAD
        self._replaced_by = 0.0  # when the next poll's reply is overdue

    def reservation(self, clock: RedisClock, held: Iterable[Delivery]) -> Reservation:
        """No sooner than a lane can be ready, and far enough to last until the next reply."""
        earliest = max(0, clock.jitter + _HAND_OFF - self._window / 2)
        latest, spare = earliest + 2 * clock.round_trip + _WAKING, 0
        if self._replaces_missed and self._missed:
            unstarted = sum(not (lease.start or lease.settlement) for lease in held)
            if not (spare := max(0, unstarted - len(self._reserved))):
                self._missed.clear()
        return Reservation(min(earliest, LONGEST_LEAD), min(latest, LONGEST_LEAD), spare)

    def add(self, starts: Sequence[bytes], clock: RedisClock) -> None:
        self._reserved.extend([(each, float(each) / 1000 - clock.offset) for each in starts])
        if starts and self._replaces_missed:
            self._replaced_by = monotonic() + self._rate.seconds + 2 * clock.round_trip + _WAKING

    def waits(self, lease: Delivery) -> Iterator[float]:
        """The lane sleeps for each of these. If no start is left, the lease may not begin."""
        lease.start_by = 0
        while not lease.start:
            try:
                lease.start, opens_at = self._reserved.popleft()
            except IndexError:
                if monotonic() > min(self._replaced_by, lease.claim.arrived_at + 3 * LONGEST_LEAD):
                    return
                yield _HAND_OFF / 2
                continue
            while (now := monotonic()) < opens_at:
                yield opens_at - now
            if now <= opens_at + self._window and not self._is_too_soon(now):
                lease.start_by = opens_at + self._slack
                self._recent.append(now)
            else:
                self._missed.append(lease.start)
                lease.start = None

    def unused_start(self) -> bytes | None:
        """One to return to Redis, with a message that is given back without its own."""
        with suppress(IndexError):
            return self._reserved.pop()[0] if self._reserved else self._missed.popleft()
        return None

    def _is_too_soon(self, now: float) -> bool:
        """It can be, just after the estimate of Redis's clock has improved."""
        recent = self._recent
        return len(recent) == self._rate.starts and now < recent[0] + self._least_interval
