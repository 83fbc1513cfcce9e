"""Checks Redis's clock, which may step, against the worker's own, which does not."""

import math
from time import monotonic

from workers.store.leases import SteadyClock

_LEAST_STEP = 0.25


class ClockWatch:
    """Steps that cancel out between two readings go unseen, so it allows only `longest_gap`."""

    def __init__(self, longest_gap: float) -> None:
        self._longest_gap = longest_gap
        self._highest_offset = math.inf  # Redis's clock minus ours, if it has not stepped
        self._read_at = self._steady_since = -math.inf

    def has_stepped(self, redis_time: float, asked_at: float, answered_at: float) -> bool:
        """Take a reading, and return whether the clock has stepped forward since the last."""
        has_stepped = redis_time - answered_at > self._highest_offset
        if has_stepped or answered_at - self._read_at > self._longest_gap:
            self._steady_since = answered_at
        self._highest_offset = redis_time - asked_at + _LEAST_STEP
        self._read_at = asked_at
        return has_stepped

    def steady(self) -> SteadyClock | None:
        """None before the first reading."""
        if self._highest_offset == math.inf:
            return None
        now = monotonic()
        is_recent = now - self._read_at <= self._longest_gap
        return SteadyClock(now - self._steady_since if is_recent else 0, now + self._highest_offset)
