"""Acks that wait, with their leases, until a full Redis has room for what they would store."""

from workers.core.clock import monotonic
from workers.engine.shared.run import Run

_BETWEEN_TRIES = 0.5
# Up to so many take no slot, since the messages behind them may be the ones that free memory.
_MOST_ACKS, _MOST_BYTES = 100, 16 << 20


class WaitingAcks:
    def __init__(self) -> None:
        self._sizes: dict[Run, int] = {}
        self._next_try = 0.0

    def __len__(self) -> int:
        return len(self._sizes)

    @property
    def are_too_many(self) -> bool:
        """Whether the worker must stop claiming."""
        return len(self._sizes) >= _MOST_ACKS or sum(self._sizes.values()) >= _MOST_BYTES

    def add(self, run: Run, size: int) -> None:
        if not self._sizes:
            self._next_try = monotonic() + _BETWEEN_TRIES
        self._sizes[run] = size

    def take_due(self) -> list[Run]:
        if not self._sizes or monotonic() < self._next_try:
            return []
        runs, self._sizes = list(self._sizes), {}
        return runs
