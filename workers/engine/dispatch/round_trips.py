"""Sends one queue's claims and settlements.

While there is a backlog, it has one batch claimed and another settled, and meanwhile unpacks and
runs the batch between them, so that Redis and the worker are busy at the same time.
"""

from dataclasses import dataclass

from workers.core.clock import monotonic
from workers.core.errors import WorkqueueError
from workers.engine.execution.completer import Completer
from workers.engine.execution.runner import Runner
from workers.engine.shared.wakeup import Wakeup
from workers.engine.source.batching import HORIZON, BatchSizer
from workers.engine.source.fetcher import Fetcher
from workers.engine.source.held import HeldLeases
from workers.redis.connection import Connection
from workers.redis.pipelining import Exchange, InFlight


@dataclass
class RoundTrips:
    """For the dispatcher's thread alone."""

    _connection: Connection
    _wakeup: Wakeup
    _held: HeldLeases
    _sizer: BatchSizer
    _fetcher: Fetcher
    _completer: Completer
    _runner: Runner

    def __post_init__(self) -> None:
        self._settlements = InFlight(self._connection)

    def finish(self) -> None:
        """Take the replies to any settlements that were left in flight."""
        self._settlements.finish()

    def settle(self) -> None:
        if self._held.all:
            self.settle_then_claim()
        self.catch_up()

    def settle_then_claim(self, *claims: Exchange[None]) -> None:
        self.finish()
        both = InFlight(self._connection, *self._settling(), *claims)
        self.catch_up()
        both.finish()

    def claim_then_settle(self, *claims: Exchange[None]) -> None:
        """It leaves the settlements in flight, so that Redis has work until the next claim."""
        claiming = InFlight(self._connection, *claims)
        try:
            self.finish()  # before more starts, since a kill repeats what is unsettled
            # Sent any sooner, it would be read with the claim, and hold back the claim's reply.
            self._settlements = InFlight(self._connection, *self._settling())
            self.catch_up()
            self._let_lanes_run()
        except WorkqueueError:  # not `finally`, where an outage would hide any other error
            claiming.finish()
            raise
        claiming.finish()

    def catch_up(self) -> None:
        """The work that the last round trip left, so that the next could begin sooner."""
        self._fetcher.arrivals.unpack()
        self._held.refill_at = self._sizer.ahead // 2
        self._runner.open_lane()
        self._completer.count(self._fetcher.clock.offset)

    def _let_lanes_run(self) -> None:
        """They need the GIL, and to take it back before they run low would make batches small."""
        held = self._held
        held.refill_at, self._wakeup.is_pending = self._sizer.ahead // 8, False
        if len(held.prefetched) > held.refill_at:
            self._wakeup.sleep(monotonic() + HORIZON / 2)

    def _settling(self) -> tuple[Exchange[None], ...]:
        """The figures go first, so that whoever sees a message end finds it counted."""
        return self._completer.tally.storing(), self._flushing()

    def _flushing(self) -> Exchange[None]:
        self._fetcher.schedule.poll_by((yield from self._completer.flush()))
