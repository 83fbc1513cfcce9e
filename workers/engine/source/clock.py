"""What a worker's polls say of Redis's clock, which may step, and of the way there and back."""

import math
from collections import deque

from workers.broker.recover.recovering import SteadyClock
from workers.core.clock import monotonic

_SAMPLES = 16
_LEAST_STEP = 0.25
_DRIFT = 0.001


class RedisClock:
    """All in seconds. For the dispatcher's thread alone.

    Steps that cancel out between two readings go unseen. So the clock counts as steady only while
    the readings are at most `longest_gap` apart.
    """

    def __init__(self, longest_gap: float) -> None:
        # Redis's clock minus ours, by the quickest recent reply. So it is never too high.
        self.offset = 0.0
        self.jitter = 0.0  # how much slower than that a reply often is
        self.round_trip = 0.0
        self._longest_gap = longest_gap
        self._highest_offset = math.inf  # if the clock has not stepped
        self._read_at = self._steady_since = -math.inf
        self._offsets: deque[float] = deque(maxlen=_SAMPLES)
        self._round_trips: deque[float] = deque(maxlen=_SAMPLES)

    def has_stepped(self, redis_time: float, asked_at: float, answered_at: float) -> bool:
        """Take a reading, and return whether the clock has stepped forward since the last."""
        lowest, highest = redis_time - answered_at, redis_time - asked_at
        forward, back = lowest - self._highest_offset, self.offset - highest
        if max(forward, back) > _DRIFT:
            self._offsets.clear()
        if forward > _LEAST_STEP or answered_at - self._read_at > self._longest_gap:
            self._steady_since = answered_at
        self._highest_offset, self._read_at = highest, asked_at
        self._estimate(lowest, answered_at - asked_at)
        return forward > _LEAST_STEP

    def steady(self) -> SteadyClock | None:
        """None before the first reading."""
        if self._highest_offset == math.inf:
            return None
        now = monotonic()
        seconds = now - self._steady_since if now - self._read_at <= self._longest_gap else 0
        return SteadyClock(seconds, now + self._highest_offset + _LEAST_STEP)

    def _estimate(self, offset: float, round_trip: float) -> None:
        self._offsets.append(offset)
        self._round_trips.append(round_trip)
        offsets = sorted(self._offsets)
        self.offset, self.jitter = offsets[-1], offsets[-1] - offsets[len(offsets) // 4]
        self.round_trip = sorted(self._round_trips)[len(self._round_trips) // 2]
