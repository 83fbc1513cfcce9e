"""Shares a worker's slots among its queues, and says whose turn it is to claim."""

import threading
from collections.abc import Sequence
from typing import Protocol

from workers.core.clock import monotonic
from workers.engine.shared.wakeup import Wakeup
from workers.engine.source.batching import BatchSizer

# A queue keeps its turn so long while its gate, or its server, has yet to answer.
PATIENCE = 0.05
_BETWEEN_OFFERS = 1.0


class Taker(Protocol):
    sizer: BatchSizer
    wakeup: Wakeup

    @property
    def in_hand(self) -> int: ...
    @property
    def is_hungry(self) -> bool: ...


class Turns:
    """For the dispatchers' threads. Whoever has claimed goes last, unless the order is strict."""

    def __init__(self, *, strict: bool) -> None:
        self.order: Sequence[Taker] = ()
        self._strict = strict
        self._lock = threading.Lock()  # guards the order, and the fields below
        self._offered_at: dict[Taker, float] = {}
        self._waiting: set[Wakeup] = set()

    def slots_taken_beside(self, taker: Taker) -> int:
        """What another queue has claimed ahead takes none, since the lanes take turns too."""
        return sum(
            in_hand if self._strict else max(0, in_hand - other.sizer.ahead)
            for other in self.order
            if other is not taker and (in_hand := other.in_hand)
        )

    def is_turn_of(self, taker: Taker) -> bool:
        """For one that has room, and is about to claim."""
        with self._lock:
            earlier = self.order[: self.order.index(taker)]
            return not any(self._keeps_its_turn(each) for each in earlier)

    def took(self, taker: Taker, *, has_claimed: bool) -> None:
        with self._lock:
            self._offered_at.pop(taker, None)
            if has_claimed and not self._strict:
                self.order = (*(each for each in self.order if each is not taker), taker)
        self.changed(taker)

    def await_change(self, taker: Taker) -> None:
        with self._lock:
            self._waiting.add(taker.wakeup)

    def changed(self, taker: Taker) -> None:
        """There may be room, or another's turn. Its own dispatcher will see that by itself."""
        with self._lock:
            others = self._waiting - {taker.wakeup}
            self._waiting -= others
        for wakeup in others:
            wakeup.wake()

    def stalled(self) -> None:
        """What was claimed ahead has found no slot, so the runs are longer than they seemed."""
        for each in self.order:
            each.sizer.stalled()

    def _keeps_its_turn(self, taker: Taker) -> bool:
        if not taker.is_hungry:
            self._offered_at.pop(taker, None)
            return False
        if monotonic() >= self._offered_at.get(taker, 0) + _BETWEEN_OFFERS:
            self._offered_at[taker] = monotonic()
            taker.wakeup.wake()
        return monotonic() < self._offered_at[taker] + PATIENCE
