"""Acks that wait, with their leases, until a full Redis has room for what they would store."""

import logging
import math

from workers.core.clock import monotonic
from workers.engine.delivery import Delivery

log = logging.getLogger(__name__)

_BETWEEN_TRIES = 0.5
# A shortage is logged again only after none for this long.
_QUIET = 60.0
# Up to so many take no slot, since the messages behind them may be the ones that free memory.
_MOST_ACKS, _MOST_BYTES = 100, 16 << 20


class WaitingAcks:
    """For the dispatcher's thread alone."""

    def __init__(self) -> None:
        self._sizes: dict[Delivery, int] = {}
        self._next_try = -math.inf

    def __len__(self) -> int:
        return len(self._sizes)

    @property
    def are_too_many(self) -> bool:
        """Whether the worker must stop claiming."""
        return len(self._sizes) >= _MOST_ACKS or sum(self._sizes.values()) >= _MOST_BYTES

    def add(self, lease: Delivery, size: int) -> None:
        if monotonic() > self._next_try + _QUIET:
            log.warning(
                "Redis is out of memory (maxmemory), so acks with results or follow-ups wait for "
                "room: purge dead letters, or give it more memory",
                extra=lease.log_fields,
            )
        if not self._sizes:
            self._next_try = monotonic() + _BETWEEN_TRIES
        self._sizes[lease] = size

    def take_due(self) -> list[Delivery]:
        if not self._sizes or monotonic() < self._next_try:
            return []
        leases, self._sizes = list(self._sizes), {}
        return leases
