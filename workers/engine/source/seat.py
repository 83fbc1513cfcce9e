"""Lets a suspected poison message have a whole replica to itself, for a bounded time.

Workers and their referee talk through one `Seat` each. Under a supervisor that is shared memory, so
it stays true while a handler holds the GIL, and after the worker has died.
"""

import ctypes
import threading
from collections.abc import Sequence

from workers.core.clock import monotonic
from workers.core.units import to_millis
from workers.declarations import registry

# A request that no poll has repeated for so long is withdrawn, as when the gate has closed.
_REQUEST_LASTS = 3.0
_FOR_EVER = 10**12


class Seat(ctypes.Structure):
    """Moments are on the host's monotonic clock."""

    _fields_ = (
        # The worker's dispatcher writes these.
        ("has_claims", ctypes.c_bool),  # it has received messages, and not yet settled them
        ("is_active", ctypes.c_bool),  # it has claims, or may be making one
        ("wait", ctypes.c_double),  # how long the others may take to finish their work
        ("keep", ctypes.c_double),  # how long they are then to stay empty
        ("asked_at", ctypes.c_double),  # or 0; written after those two
        # The referee writes these.
        ("has_neighbours", ctypes.c_bool),
        ("is_paused", ctypes.c_bool),
        ("alone_until", ctypes.c_double),  # or 0, if the others did not finish in time
        ("answered", ctypes.c_double),  # the `asked_at` that this answers; written after it
    )


class Referee:
    """Pauses the other workers for one that asks, in the order of asking."""

    def __init__(self) -> None:
        self._asker: Seat | None = None
        self._request = self._give_up_at = 0.0

    def turn(self, seats: Sequence[Seat]) -> None:
        """`seats` has one for each worker, from before it first claims until it is gone."""
        now, asker = monotonic(), self._asker
        if asker is None:
            asking = [seat for seat in seats if seat.asked_at not in (0, seat.answered)]
            if asker := min(asking, key=lambda seat: seat.asked_at, default=None):
                self._asker, self._request = asker, asker.asked_at
                self._give_up_at = now + asker.wait
        elif asker not in seats or asker.asked_at != self._request:
            self._asker = None
        elif asker.answered == self._request:
            if now >= asker.alone_until:
                self._asker = None
        else:
            # A turn after they were paused, so one that is not active has seen that or will.
            is_alone = not any(seat.is_active for seat in seats if seat is not asker)
            if is_alone or now >= self._give_up_at:
                asker.alone_until = now + asker.keep if is_alone else 0
                asker.answered = self._request
        for seat in seats:
            seat.is_paused = self._asker is not None and seat is not self._asker


class Seated:
    """A worker's side. For one thread at a time."""

    def __init__(self, seat: Seat) -> None:
        self._seat = seat
        self._lapses_at = 0.0

    @property
    def alone_for(self) -> int | None:
        """For how many milliseconds nothing else runs in the replica. None until that is known."""
        seat = self._seat
        if not seat.has_neighbours:
            return _FOR_EVER
        if seat.asked_at and seat.answered == seat.asked_at:
            return to_millis(max(0, seat.alone_until - monotonic()))
        return None

    def claimed(self) -> None:
        self._seat.has_claims = True

    def may_claim(self, *, has_claims: bool, is_claiming: bool = False) -> bool:
        """Call it before each claim, and after each settlement.

        Another of the worker's threads `is_claiming` if it may be, by an earlier answer.
        """
        seat = self._seat
        seat.has_claims = has_claims
        if seat.asked_at and not has_claims and monotonic() >= self._lapses_at:
            seat.asked_at = 0
        if not seat.is_paused:
            seat.is_active = True  # before a second look, or the referee could miss this claim
        if is_paused := seat.is_paused:
            seat.is_active = has_claims or is_claiming
        return not is_paused

    def need_replica(self, terms: Sequence[int] | None) -> None:
        """After each poll, with its terms. Without any, the request ends with the work in hand."""
        seat, now = self._seat, monotonic()
        self._lapses_at = now + _REQUEST_LASTS if terms else 0
        if terms and not seat.asked_at:
            seat.wait, seat.keep = (millis / 1000 for millis in terms)
            seat.asked_at = now

    def leave(self) -> None:
        """Its worker has closed."""


class SeatedInProcess(Seated):
    """With no supervisor, a process is the replica, and its workers take turns as referee."""

    _seats: tuple[Seat, ...] = ()
    _referee = Referee()
    _lock = threading.Lock()

    def __init__(self) -> None:
        super().__init__(Seat())
        with self._lock:
            SeatedInProcess._seats += (self._seat,)
            # Another queue's worker may be about to start.
            has_neighbours = len(self._seats) > 1 or len(registry.consumers()) > 1
            for seat in self._seats:
                seat.has_neighbours |= has_neighbours
            self._referee.turn(self._seats)

    def leave(self) -> None:
        with self._lock:
            SeatedInProcess._seats = tuple(s for s in self._seats if s is not self._seat)

    def may_claim(self, *, has_claims: bool, is_claiming: bool = False) -> bool:
        if self._seat.asked_at or self._seat.is_paused:
            with self._lock:
                self._referee.turn(self._seats)
        return super().may_claim(has_claims=has_claims, is_claiming=is_claiming)
