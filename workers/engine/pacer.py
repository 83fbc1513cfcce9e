"""Keeps a worker's starts to the moments that Redis has counted toward the queue's `rate`.

A poll reserves one start for each message that it claims, now or a little ahead, so that the
round trip is not added to the interval. A start is good for a short while, and for any message.
Where starts follow each other closely, the next poll replaces one that was missed.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from time import monotonic

from workers.core.units import Rate
from workers.engine.batching import MOST_AHEAD, PATIENCE
from workers.engine.clock import RedisClock
from workers.engine.delivery import Delivery
from workers.store.rates import Reservation, start_slack

# Less than the patience of the prefetch buffer, in which a message waits for its start.
LONGEST_LEAD = 0.125
# From a reply's arrival until a lane is ready, and from a timer until its poll is sent.
_HAND_OFF, _WAKING = 0.001, 0.01


class Pacer:
    """The dispatcher adds starts, and lanes take them."""

    def __init__(self, rate: Rate) -> None:
        self._rate = rate
        self._slack = start_slack(rate)
        # Each start as Redis has it, and when that is by our clock.
        self._reserved: deque[tuple[bytes, float]] = deque()
        self._missed: deque[bytes] = deque(maxlen=MOST_AHEAD)
        self._replaces_missed = rate.seconds < LONGEST_LEAD
        self._replaced_by = 0.0  # when the next poll's reply is overdue
        self._recent: deque[float] = deque(maxlen=min(rate.starts, MOST_AHEAD))

    def reservation(self, clock: RedisClock) -> Reservation:
        """No sooner than a lane can be ready, and far enough to last until the next reply."""
        earliest = max(0, clock.jitter + _HAND_OFF - self._slack / 2)
        latest = earliest + 2 * clock.round_trip + _WAKING
        spare = len(self._missed) if self._replaces_missed else 0
        return Reservation(min(earliest, LONGEST_LEAD), min(latest, LONGEST_LEAD), spare)

    def add(self, starts: Sequence[bytes], spare: int, clock: RedisClock) -> None:
        self._reserved.extend([(each, float(each) / 1000 - clock.offset) for each in starts])
        with suppress(IndexError):
            for _ in range(spare):
                self._missed.popleft()
        if starts and self._replaces_missed:
            self._replaced_by = monotonic() + self._rate.seconds + self.reservation(clock).latest

    def waits(self, lease: Delivery) -> Iterator[float]:
        """The lane sleeps for each of these. If no start is left, the lease may not begin."""
        lease.start_by = 0
        while not lease.start:
            try:
                start, opens_at = self._reserved.popleft()
            except IndexError:
                if monotonic() > min(self._replaced_by, lease.claim.arrived_at + 2 * PATIENCE):
                    return
                yield _HAND_OFF / 2
                continue
            while (now := monotonic()) < opens_at:
                yield opens_at - now
            if now <= opens_at + self._slack and not self._is_too_soon(now):
                lease.start, lease.start_by = start, opens_at + self._slack
                self._recent.append(now)
            else:
                self._missed.append(start)

    def unused_start(self) -> bytes | None:
        """One to return to Redis, with a message that is given back without its own."""
        with suppress(IndexError):
            return self._missed.popleft() if self._missed else self._reserved.pop()[0]
        return None

    def _is_too_soon(self, now: float) -> bool:
        """It can be, just after the estimate of Redis's clock has improved."""
        recent, rate = self._recent, self._rate
        return len(recent) == rate.starts and now < recent[0] + rate.seconds
