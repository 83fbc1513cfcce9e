"""Notices that a worker is past `recycle_after_messages` or `recycle_after_memory`."""

import itertools
import math
from collections.abc import Callable

import psutil

from workers.core.clock import monotonic
from workers.declarations.pools import Workload

_BETWEEN_MEMORY_READINGS = 0.001


class Recycling:
    def __init__(self, workload: Workload, close: Callable[[], object]) -> None:
        self._most_messages = workload.least("recycle_after_messages") or math.inf
        self._most_memory = workload.least("recycle_after_memory") or math.inf
        self._close = close
        # A guest's worker goes only between two runs, so that its successor never runs beside it.
        self._is_exact = any(member.consumer.guest for member in workload.members)
        self._most_starts = self._most_messages if self._is_exact else math.inf
        self._starts = itertools.count(1)
        self._has_done_enough = False
        # Any thread writes these two.
        self._memory_read_at: float | None = None
        self._is_out_of_memory = False

    @property
    def is_due(self) -> bool:
        return self._has_done_enough or self._is_out_of_memory

    @property
    def may_start(self) -> Callable[[], bool] | None:
        """What to ask before each start, if anything."""
        if self._most_starts < math.inf:
            return self._has_starts_left
        return self.has_memory_left if self._most_memory < math.inf else None

    def note_settled(self, count: int) -> None:
        self._has_done_enough |= count >= self._most_messages
        if count and self._most_memory < math.inf and not self._is_exact:
            self.has_memory_left()

    def has_memory_left(self) -> bool:
        """Asked before each start. Past the limit the worker closes, as it would only grow more."""
        last, now = self._memory_read_at, monotonic()
        if last is None:  # one that has done nothing yet would only be replaced by its like
            self._memory_read_at = 0
        elif now - last >= _BETWEEN_MEMORY_READINGS:
            self._memory_read_at = now
            if psutil.Process().memory_info().rss >= self._most_memory:
                self._is_out_of_memory = True
                self._close()
        return not self._is_out_of_memory

    def _has_starts_left(self) -> bool:
        if next(self._starts) <= self._most_starts:
            return self.has_memory_left()
        self._has_done_enough = True
        self._close()
        return False
