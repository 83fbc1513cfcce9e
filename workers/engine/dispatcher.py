"""The thread that moves messages between Redis and the lanes.

It alone claims and settles, on one connection, so the two never race. While there is a backlog, it
has one batch claimed and another settled, and meanwhile unpacks and runs the batch between them, so
that Redis and the worker are busy at the same time.
"""

import math
import threading
from contextlib import suppress
from dataclasses import dataclass
from time import sleep

from workers.broker.leases import LeaseStore
from workers.core.clock import monotonic
from workers.core.errors import WorkqueueError
from workers.engine.execution.completer import Completer
from workers.engine.execution.runner import Runner
from workers.engine.health.outage import Outage
from workers.engine.shared.context import WorkerContext
from workers.engine.source.batching import HORIZON, PATIENCE, BatchSizer, horizon_for, time_to_start
from workers.engine.source.fetcher import Fetcher
from workers.engine.source.gate import Gate
from workers.engine.source.held import HeldLeases
from workers.engine.source.pacer import LONGEST_LEAD
from workers.engine.source.seat import Seated
from workers.redis.pipelining import Exchange, InFlight
from workers.telemetry import catalogue

# After an outage every lease looks expired. This is enough for live workers to reconnect and renew.
_GRACE_AFTER_OUTAGE = 2.0
# After a claim of so many, the next is unlikely to need the places that acks free.
_LARGE_CLAIM = 100


@dataclass
class Dispatcher:
    _context: WorkerContext
    _held: HeldLeases
    _store: LeaseStore
    _outage: Outage
    _completer: Completer
    _runner: Runner
    _gate: Gate | None
    _seated: Seated

    def __post_init__(self) -> None:
        # The stages of a stop: nothing unstarted is left; no work is left; all is settled.
        self.withdrawn = threading.Event()
        self.idle = threading.Event()
        self.flushed = threading.Event()
        self._options = self._context.options
        self._wakeup = self._context.wakeup
        self._sizer = BatchSizer(self._options.concurrency, horizon_for(self._options))
        self._fetcher = Fetcher(self._context, self._held, self._store, self._sizer, self._seated)
        self._schedule = self._fetcher.schedule
        self._patience = PATIENCE + (LONGEST_LEAD if self._held.pacer else 0)
        self._next_skip = 0.0
        self._settlements = InFlight(self._store.connection)

    def run(self, *, after_outage: bool) -> None:
        context, is_connected = self._context, not after_outage
        while not self.flushed.is_set():
            self._wakeup.is_pending = False
            try:
                self._give_back_what_cannot_start()
                self._runner.open_lane()
                self._collect()
                self._may_claim()
                if not (is_connected or (context.stopping and not self._owes_redis())):
                    self._reconnect()
                    is_connected = True
                if context.stopping:
                    self._settle()
                    if is_connected:
                        self._fetcher.hand_over()
                    if not self._note_progress_of_stop():
                        self._wakeup.sleep(math.inf)
                elif not self._settle_and_claim():
                    self._settle()
                    self._wait()
            except WorkqueueError as error:
                is_connected = False
                with suppress(WorkqueueError):  # it is part of the same outage
                    self._settlements.finish()
                self._catch_up()
                pause = self._outage.failed("dispatcher", error)
                if not (context.stopping and self._note_progress_of_stop()):
                    sleep(pause)

    def _reconnect(self) -> None:
        self._store.create_group()  # it is gone if Redis was flushed
        self._fetcher.start_afresh()
        self._schedule.postpone_sweep(min(_GRACE_AFTER_OUTAGE, self._options.visibility_timeout))
        # A server may take scripts and refuse the rest, which must not pass for many outages.
        self._settle()
        self._store.read_nothing()
        self._fetcher.give_back_unseen()  # a closed gate may put off the next poll for long
        self._outage.succeeded("dispatcher")

    def _give_back_what_cannot_start(self) -> None:
        fetcher, refusals = self._fetcher, self._held.refusals
        if (
            self._context.stopping
            or refusals != fetcher.refusals_seen
            or fetcher.last_poll.state == b"paused"
            or monotonic() >= self._prefetched_expire_at()
        ):
            fetcher.refusals_seen = refusals
            fetcher.unpack()
            self._held.give_back_prefetched()
            self._sizer.stalled()

    def _prefetched_expire_at(self) -> float:
        try:
            return self._held.prefetched[0].message.claim.arrived_at + self._patience
        except IndexError:
            return math.inf

    def _collect(self) -> None:
        """Take what has finished, and learn from it before the next claim is sized."""
        if ran := self._completer.collect():
            self._sizer.finished(len(ran), sum(ran))
            if self._gate:
                self._gate.closed_until = 0  # a freed slot never waits for the next poll
        if self._completer.waiting and self._fetcher.last_poll.state != b"open":
            self._schedule.poll_by(0)  # it shares the round trip, and a limit may now have room

    def _settle_and_claim(self) -> bool:
        """Returns False, having done neither, unless there is reason to claim at once."""
        fetcher, gate, want = self._fetcher, self._gate, self._wanted()
        if self._completer.is_giving_back:
            return False  # those must be back in the queue first, or the claim would overtake them
        if not (want and fetcher.expects_messages and (gate is None or gate.has_opened())):
            return False
        is_admitted = False
        if gate and self._options.rates:
            # Claim only as many as the gate can be asked about before their starts lapse. If it
            # is too slow for that, claim one and do not ask again.
            in_time = int(time_to_start(self._options) / gate.seconds)
            want, is_admitted = max(1, min(want, in_time)), in_time < 2
        claims = fetcher.claiming(want, self._in_hand(), is_admitted=is_admitted)
        if fetcher.last_claimed >= _LARGE_CLAIM and not self._options.max_running:
            self._claim_ahead_of_settling(*claims)
        else:
            self._round_trip(*claims)
        if limit := fetcher.last_poll.limit:
            self._context.condition.limited_by(limit.decode())
            self._count_skipped_poll()
        else:
            self._next_skip = monotonic() + self._options.poll_interval
        return True

    def _settle(self) -> None:
        if self._held.all:
            self._round_trip()
        self._catch_up()

    def _round_trip(self, *claims: Exchange[None]) -> None:
        self._settlements.finish()
        both = InFlight(self._store.connection, self._settling(), *claims)
        self._catch_up()
        both.finish()

    def _claim_ahead_of_settling(self, *claims: Exchange[None]) -> None:
        """It leaves the settlements in flight, so that Redis has work until the next claim."""
        claiming = InFlight(self._store.connection, *claims)
        try:
            self._settlements.finish()  # before more starts, since a kill repeats what is unsettled
            # Sent any sooner, it would be read with the claim, and hold back the claim's reply.
            self._settlements = InFlight(self._store.connection, self._settling())
            self._catch_up()
            self._let_lanes_run()
        except WorkqueueError:  # not `finally`, where an outage would hide any other error
            claiming.finish()
            raise
        claiming.finish()

    def _let_lanes_run(self) -> None:
        """They need the GIL, and to take it back before they run low would make batches small."""
        held = self._held
        held.refill_at, self._wakeup.is_pending = self._sizer.ahead // 8, False
        if len(held.prefetched) > held.refill_at:
            self._wakeup.sleep(monotonic() + HORIZON / 2)

    def _settling(self) -> Exchange[None]:
        self._schedule.poll_by((yield from self._completer.flush()))

    def _catch_up(self) -> None:
        """The work that the last round trip left, so that the next could begin sooner."""
        self._fetcher.unpack()
        self._held.refill_at = self._sizer.ahead // 2
        self._runner.open_lane()
        self._completer.count(self._fetcher.clock.offset)

    def _wait(self) -> None:
        """Until there may be something to claim or to settle."""
        gate = self._gate
        # Lanes wake us only when the prefetch buffer runs low, so send their acks on a timer.
        wake_at = monotonic() + HORIZON if self._held.prefetched else math.inf
        if not (want := self._wanted()):
            if gate:
                gate.forget()
            self._count_skipped_poll()
            self._sleep(wake_at if self._held.prefetched else self._next_skip)
        elif not self._fetcher.expects_messages:
            self._fetcher.wait_for_messages(want, self._prefetched_expire_at())
        elif gate and monotonic() < gate.closed_until:
            self._count_skipped_poll()
            self._sleep(min(wake_at, gate.closed_until))
        elif gate and not gate.ask():
            self._sleep(wake_at, awaits_gate=True)

    def _sleep(self, until: float, *, awaits_gate: bool = False) -> None:
        self._wakeup.sleep(min(until, self._fetcher.look_away(awaits_gate=awaits_gate)))

    def _in_hand(self) -> int:
        return len(self._held.all) - self._completer.unsettled + self._fetcher.arrived

    def _may_claim(self) -> bool:
        """Not while another worker of the replica needs it for a suspect."""
        has_claims = bool(self._held.all or self._fetcher.arrived)
        if not (may_claim := self._seated.may_claim(has_claims=has_claims)):
            self._context.condition.limited_by("a suspected poison message")
        return may_claim

    def _wanted(self) -> int:
        held, arrived = self._held, self._fetcher.arrived
        if not self._may_claim():
            return 0
        if (held.all or arrived) and self._fetcher.last_poll.state == b"alone":
            return 0
        if self._completer.without_room.are_too_many:
            return 0
        if self._runner.is_opening_lane and not held.prefetched:
            return 0  # the last claim was given back unstarted: the event loop is blocked
        unstarted = len(held.prefetched) + arrived
        return self._sizer.wanted(self._in_hand(), unstarted, self._completer.unsettled)

    def _count_skipped_poll(self) -> None:
        if (now := monotonic()) >= self._next_skip:
            self._next_skip = now + self._options.poll_interval
            self._context.metrics.count(catalogue.SATURATED)

    def _note_progress_of_stop(self) -> bool:
        """Returns whether the stop is complete."""
        held = self._held
        if held.prefetched:  # the stop came in the middle of this round
            return False
        self.withdrawn.set()
        if len(held.all) == self._completer.unsettled:
            self.idle.set()
        if self._owes_redis():
            return False
        self.flushed.set()
        return True

    def _owes_redis(self) -> bool:
        """Left behind, a trial that Redis takes for begun would park a message that never ran."""
        return bool(self._held.all) or self._fetcher.has_unanswered_trial
