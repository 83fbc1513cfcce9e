"""Decides when one queue claims and settles, and what it waits for in between."""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, NamedTuple

from workers.broker.leases import LeaseStore
from workers.core.clock import monotonic
from workers.core.errors import WorkqueueError
from workers.engine.dispatch.round_trips import RoundTrips
from workers.engine.dispatch.stages import Stages
from workers.engine.dispatch.turns import Turns
from workers.engine.execution.completer import Completer
from workers.engine.execution.runner import Runner
from workers.engine.execution.slots import Slots
from workers.engine.health.outage import Outage
from workers.engine.shared.context import WorkerContext
from workers.engine.source.batching import HORIZON, PATIENCE, BatchSizer, horizon_for, time_to_start
from workers.engine.source.fetcher import Fetcher
from workers.engine.source.gate import Gate
from workers.engine.source.held import HeldLeases
from workers.engine.source.pacer import LONGEST_LEAD
from workers.engine.source.solitude import FOR_A_SUSPECT, Solitude
from workers.telemetry import catalogue

# After an outage every lease looks expired. This is enough for live workers to reconnect and renew.
_GRACE_AFTER_OUTAGE = 2.0
# After a claim of so many, the next is unlikely to need the places that acks free.
_LARGE_CLAIM = 100


class Wait(NamedTuple):
    """What a feed needs of its dispatcher until its next turn.

    It waits for "news" from Redis, of which it has room for so many; for "room"; for a moment that
    is too "near" to end a blocking read for; or for something "else".
    """

    cause: Literal["news", "room", "near", "else"]
    until: float
    want: int = 0


@dataclass(eq=False)
class Feed:
    """For its dispatcher's thread. Those of other servers only read its properties."""

    context: WorkerContext
    store: LeaseStore
    _held: HeldLeases
    _completer: Completer
    _gate: Gate | None
    _outage: Outage
    _runner: Runner
    _slots: Slots
    _solitude: Solitude
    _turns: Turns
    _stages: Stages

    def __post_init__(self) -> None:
        context, options = self.context, self.context.options
        self._worker, self._options, self.wakeup = context.worker, options, context.wakeup
        # What a later queue had claimed ahead would start before an earlier one's new messages.
        is_later = self._worker.workload.strict and context.position > 0
        self.sizer = BatchSizer(options.concurrency, 0 if is_later else horizon_for(options))
        self.fetcher = Fetcher(context, self._held, self.store, self.sizer, self._solitude)
        self.is_connected = True
        self._schedule = self.fetcher.schedule
        self._patience = PATIENCE + (LONGEST_LEAD if self._held.pacer else 0)
        self._next_skip = self._retry_at = 0.0
        self._arrivals = self.fetcher.arrivals
        self._trips = RoundTrips(
            *(self.store.connection, self.wakeup, self._held, self.sizer),
            *(self.fetcher, self._completer, self._runner),
        )

    @property
    def in_hand(self) -> int:
        if not self._has_claims:
            return 0
        return len(self._held.all) - self._completer.unsettled + self._arrivals.count

    @property
    def has_prefetched(self) -> bool:
        return bool(self._held.prefetched)

    @property
    def is_listening(self) -> bool:
        """It knows of nothing to claim."""
        return self.is_connected and not self.fetcher.expects_messages

    @property
    def is_quiet(self) -> bool:
        """It has nothing to do until it has news."""
        has_work = self._has_claims or self.fetcher.last_poll.state in FOR_A_SUSPECT
        return not (has_work or self._worker.stopping) and self.is_listening

    @property
    def is_hungry(self) -> bool:
        """It would claim, given room."""
        return (
            self.fetcher.expects_messages
            and self.is_connected
            and not (self._gate and monotonic() < self._gate.closed_until)
            and not self._completer.without_room.are_too_many
        )

    @property
    def ticks_at(self) -> float:
        """When to look for schedules that are due. That needs no slot, and no open gate."""
        may_fire = self.is_connected and self._worker.host.fires_schedules
        return self.fetcher.firing.due_at if may_fire and not self._worker.stopping else math.inf

    def collect(self) -> None:
        """Take what has finished, and learn from it before the next claim. It needs no Redis."""
        self._give_back_what_cannot_start()
        self._runner.open_lane()
        if ran := self._completer.collect():
            self.sizer.finished(len(ran), sum(ran), max(1, self._solitude.queues_at_work))
            self._turns.changed(self)
            if self._gate:
                self._gate.closed_until = 0  # a freed slot never waits for the next poll
        if self._completer.waiting and self.fetcher.last_poll.state != b"open":
            self._schedule.poll_by(0)  # it shares the round trip, and a limit may now have room

    def take_turn(self) -> Wait | None:
        """Returns None if it has claimed, and so may have more to do at once."""
        is_stopping = self._worker.stopping
        self._may_claim()
        if monotonic() < self._retry_at:
            self._note_progress_of_stop()
            return Wait("else", self._retry_at)
        if not (self.is_connected or (is_stopping and not self._owes_redis())):
            self._reconnect()
        if not is_stopping and self._settle_and_claim():
            self._may_claim()  # it may be quiet now, and have no further turn
            return None
        self._trips.settle()
        if not is_stopping:
            return self.next_wait()
        if self.is_connected:
            self.fetcher.hand_over()
        self._may_claim()
        self._note_progress_of_stop()
        return Wait("else", math.inf)

    def next_wait(self) -> Wait:
        """Until there may be something to claim or to settle."""
        gate, fetcher = self._gate, self.fetcher
        # Lanes wake us only when the prefetch buffer runs low, so send their acks on a timer.
        wake_at = monotonic() + HORIZON if self._held.prefetched else math.inf
        if not (want := self._wanted()):
            if gate:
                gate.forget()
            self._count_skipped_poll()
            until = wake_at if self._held.prefetched else self._next_skip
            return Wait("room", min(until, fetcher.look_away()))
        if not fetcher.expects_messages:
            until = min(self._prefetched_expire_at(), self._schedule.next_due)
            return Wait("near" if fetcher.is_start_near else "news", until, want)
        if gate and monotonic() < gate.closed_until:
            self._count_skipped_poll()
            return Wait("else", min(wake_at, gate.closed_until, fetcher.look_away()))
        if gate and not gate.ask():
            return Wait("else", min(wake_at, fetcher.look_away(awaits_gate=True)))
        if self._turns.is_turn_of(self):
            return Wait("near", 0)
        return Wait("near", fetcher.look_away())

    def failed(self, error: WorkqueueError) -> None:
        self.is_connected = False
        with suppress(WorkqueueError):  # it is part of the same outage
            self._trips.finish()
        self._trips.catch_up()
        self._retry_at = monotonic() + self._outage.failed(self, error)

    @property
    def _has_claims(self) -> bool:
        return bool(self._held.all or self._arrivals.count)

    def _reconnect(self) -> None:
        self.store.create_group()  # it is gone if Redis was flushed
        self.fetcher.start_afresh()
        self._schedule.postpone_sweep(min(_GRACE_AFTER_OUTAGE, self._options.visibility_timeout))
        # A server may take scripts and refuse the rest, which must not pass for many outages.
        self._trips.settle()
        self.store.read_nothing()
        self.fetcher.give_back_unseen()  # a closed gate may put off the next poll for long
        self._outage.succeeded(self)
        self.is_connected = True

    def _give_back_what_cannot_start(self) -> None:
        fetcher, refusals = self.fetcher, self._held.refusals
        has_waited = monotonic() >= self._prefetched_expire_at()
        if (
            self._worker.stopping
            or refusals != self._arrivals.refusals_seen
            or fetcher.last_poll.state == b"paused"
            or has_waited
        ):
            self._arrivals.refusals_seen = refusals
            self._arrivals.unpack()
            self._held.give_back_prefetched()
            self.sizer.stalled()
        if has_waited:
            self._turns.stalled()

    def _prefetched_expire_at(self) -> float:
        try:
            return self._held.prefetched[0].message.claim.arrived_at + self._patience
        except IndexError:
            return math.inf

    def _settle_and_claim(self) -> bool:
        """Returns False, having done neither, unless there is reason to claim at once."""
        fetcher, gate, want = self.fetcher, self._gate, self._wanted()
        if self._completer.is_giving_back:
            return False  # those must be back in the queue first, or the claim would overtake them
        holding = self.in_hand + self._solitude.has_company(self.context)
        if fetcher.last_poll.state == b"making_room":
            self._turns.await_change(self)
            self._schedule.poll_by(math.inf if holding else 0)
        if not (want and fetcher.expects_messages and self._turns.is_turn_of(self)):
            return False
        if gate and not gate.has_opened():
            return False
        is_admitted = False
        if gate and self._options.rates:
            # Claim only as many as the gate can be asked about before their starts lapse. If it
            # is too slow for that, claim one and do not ask again.
            in_time = int(time_to_start(self._options) / gate.seconds)
            want, is_admitted = max(1, min(want, in_time)), in_time < 2
        claims = fetcher.claiming(want, holding, is_admitted=is_admitted)
        if fetcher.last_claimed >= _LARGE_CLAIM and not self._options.max_running:
            self._trips.claim_then_settle(*claims)
        else:
            self._trips.settle_then_claim(*claims)
        self._turns.took(self, has_claimed=bool(fetcher.last_claimed))
        if limit := fetcher.last_poll.limit:
            self.context.condition.limited_by(limit.decode())
            self._count_skipped_poll()
        else:
            self._next_skip = monotonic() + self._options.poll_interval
        return True

    def _may_claim(self) -> bool:
        return self._solitude.may_claim(self.context, has_claims=self._has_claims)

    def _wanted(self) -> int:
        if self.fetcher.expects_messages:
            self._turns.await_change(self)  # before looking, so that no change is missed
        if not self._may_claim():
            return 0
        if self._has_claims and self.fetcher.last_poll.state == b"alone":
            return 0
        if self._completer.without_room.are_too_many or self._runner.is_blocked:
            return 0
        taken = self._turns.slots_taken_beside(self) - self._slots.extra
        if taken >= self._options.concurrency:
            return 0
        unstarted = len(self._held.prefetched) + self._arrivals.count
        # Redis deletes those entries before it serves the next claim.
        unsettled = self._completer.unsettled - self._completer.plain_acks_in_flight
        return self.sizer.wanted(self.in_hand + taken, unstarted, unsettled)

    def _count_skipped_poll(self) -> None:
        if (now := monotonic()) >= self._next_skip:
            self._next_skip = now + self._options.poll_interval
            self.context.metrics.count(catalogue.SATURATED)

    def _note_progress_of_stop(self) -> None:
        held, stages = self._held, self._stages
        if not self._worker.stopping or held.prefetched or self._arrivals.count:
            return  # the stop may have come in the middle of this round
        stages.withdrawn.reach(self)
        if len(held.all) == self._completer.unsettled:
            stages.idle.reach(self)
        if not self._owes_redis():
            stages.flushed.reach(self)

    def _owes_redis(self) -> bool:
        """Left behind, a trial that Redis takes for begun would park a message that never ran."""
        return bool(self._held.all) or self.fetcher.has_unanswered_trial
