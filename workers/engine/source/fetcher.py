"""Claims messages.

Most come by a plain blocking read. A *poll* is the script that does the rest: it claims what was
put back or has fallen due or waits in the backlog, and applies pause and the limits. A queue with a
gate or a limit must not claim before asking, so it claims by polls alone, and one of its workers at
a time peeks at the stream.
"""

import math

from workers.broker.claim.claiming import NEW, Found, Poll, Row, Streams, is_in_group
from workers.broker.leases import LeaseStore
from workers.broker.replies import text_of
from workers.broker.settle.requests import SettleRequest
from workers.core.clock import monotonic
from workers.core.settlement import GIVE_BACK, Settlement
from workers.engine.shared.context import WorkerContext
from workers.engine.shared.requests import settle_request
from workers.engine.source.arrivals import Arrivals
from workers.engine.source.batching import BatchSizer
from workers.engine.source.bells import Bells
from workers.engine.source.clock import RedisClock
from workers.engine.source.held import HeldLeases
from workers.engine.source.pacer import LONGEST_LEAD
from workers.engine.source.poll_schedule import PollSchedule
from workers.engine.source.reporting import report_ending, report_recovery
from workers.engine.source.solitude import Solitude
from workers.features.schedules.firing import Firing
from workers.redis.connection import ReplyTooLargeError
from workers.redis.pipelining import Exchange


class Fetcher:
    """For the dispatcher's thread alone."""

    def __init__(
        self,
        context: WorkerContext,
        held: HeldLeases,
        store: LeaseStore,
        sizer: BatchSizer,
        solitude: Solitude,
    ) -> None:
        consumer, options = context.consumer, context.options
        self.last_poll = Poll(b"open", [], 0)
        self.schedule = PollSchedule(options)
        self.clock = RedisClock(self.schedule.longest_gap)
        tasks = consumer.tasks if consumer.handler is None else None
        self.firing = Firing(store, context.worker.name, tasks)
        self.last_claimed = 0
        self.arrivals = Arrivals(context, held, sizer, self.clock)
        self.has_unanswered_trial = False
        self.has_news = False  # a read would most likely find something
        self._bells = Bells()
        self._context = context
        self._held = held
        self._store = store
        self._sizer = sizer
        self._solitude = solitude
        self._peeks = bool(
            consumer.ready
            or options.max_running
            or options.rates
            or options.partition_places
            or options.task_limits
        )
        self._also_running = [key for key in consumer.limit_group[1:] if key != consumer.key]
        self._retries_first = False

    @property
    def expects_messages(self) -> bool:
        """Whether a claim is worth making at once, rather than waiting for something to claim."""
        return self.has_news or self.schedule.is_poll_due

    @property
    def awaited(self) -> Streams:
        """What to read, or to wait for, until the next poll."""
        bells, state = self._bells, self.last_poll.state
        if state == b"open" and not self._peeks:
            return self._store.to_claim()
        if bells.watch:
            return self._store.to_watch(bells.watch, bells.own_after)
        return self._store.to_stand_by(for_watch=state in (b"open", b"limited"))

    @property
    def unread(self) -> Streams:
        """The same, for a read that takes nothing. It may find what the group has read already."""
        known = self._bells.read_up_to
        return {key: known.get(key, b"0") if at == NEW else at for key, at in self.awaited.items()}

    @property
    def is_start_near(self) -> bool:
        """Under a rate. To end a blocking read for it would take a round trip."""
        is_near = self.schedule.next_due < monotonic() + LONGEST_LEAD
        return is_near and self.last_poll.limit == b"rate"

    @property
    def longest_read(self) -> float:
        """A lease's age counts from the asking, so a short visibility timeout needs short reads."""
        until_routine = self.schedule.next_routine - monotonic()
        return min(until_routine, self._context.options.visibility_timeout / 2)

    def claiming(self, want: int, holding: int, *, is_admitted: bool) -> list[Exchange[None]]:
        """The exchanges that claim without waiting, for a worker that is `holding` so many."""
        if not self.schedule.is_poll_due:
            return [*self.checks(), self._reading(want)]
        sweep = [self._sweeping()] if self.schedule.is_sweep_due else []
        return [*sweep, self._polling(want, holding, is_admitted)]

    def checks(self) -> list[Exchange[None]]:
        """To go before a read."""
        return [self._checking()] if self.schedule.take_check(monotonic()) else []

    def hear(self, streams: Streams, found: Found, want: int, asked_at: float) -> None:
        """Take this queue's part of a read of its `awaited` streams."""
        self._listened()
        if found.keys().isdisjoint(streams):
            self.last_claimed = 0
            return
        read = self._store.heard(streams, found)
        self.has_news = len(read.claimed) == want
        self._accept(read.claimed, asked_at, may_start=b"pause" not in read.said)
        if self._bells.hear(read):
            self.schedule.poll_by(0)
        if read.is_called:
            self.schedule.called()
        if is_in_group(streams):
            self._bells.read_up_to |= {key: found[key][-1][0] for key in streams if found.get(key)}

    def glimpse(self, streams: Streams, found: Found) -> None:
        """Take this queue's part of a read of its `unread` streams."""
        self._listened()
        if stirred := [key for key in streams if key in found]:
            self.has_news = True
            if is_in_group(self.awaited):
                self._bells.read_up_to |= self._store.last_delivered(stirred)

    def read_too_much(self) -> None:
        """Large messages came without warning. A poll takes only as many as fit."""
        self._sizer.stalled()
        self.start_afresh()  # what the bells said was dropped with them
        self.give_back_unseen()

    def read_clock(self, microseconds: int, asked_at: float) -> None:
        self.firing.read_clock(microseconds // 1000)
        if self.clock.has_stepped(microseconds / 1e6, asked_at, monotonic()):
            # Leases now look older than their owners know them to be.
            self.schedule.postpone_sweep(self._context.options.visibility_timeout)

    def look_away(self, *, awaits_gate: bool = False) -> float:
        """The worker can neither poll nor wait in Redis. Returns when to call this again."""
        self.firing.look_away()
        if self._bells.watch:
            self.schedule.called()
        if self.schedule.hand_over_at(awaits_gate=awaits_gate) <= monotonic():
            self.hand_over()
        return self.schedule.hand_over_at(awaits_gate=awaits_gate)

    def hand_over(self) -> None:
        """Leave to another worker whatever this one does for all."""
        if self._bells.watch or self.schedule.hand_over_at() < math.inf:
            self.schedule.handed_over()
            self._bells.watch = None
            self._store.hand_over()

    def start_afresh(self) -> None:
        """Register the bells again and poll at once, since a ring may have been lost."""
        self._bells.register_soon()
        self.schedule.poll_by(0)

    def give_back_unseen(self) -> None:
        """A claim whose reply was lost leaves entries pending that this worker never saw."""
        self.arrivals.unpack()
        unseen = [
            SettleRequest(entry, count, GIVE_BACK)
            for entry, count in self._store.pending()
            if entry not in self._held.all
        ]
        if unseen:
            self._store.settle(unseen)
            self.schedule.poll_by(0)
        self.has_unanswered_trial = False

    def _listened(self) -> None:
        self.schedule.listened()
        self.firing.listened()

    def _reading(self, want: int) -> Exchange[None]:
        streams, asked_at, self.has_news = self.awaited, monotonic(), False
        try:
            found = yield from self._store.reading(streams, want, 0)
        except ReplyTooLargeError:
            self.read_too_much()
        else:
            self.hear(streams, found, want, asked_at)

    def _checking(self) -> Exchange[None]:
        period, is_keeper = self.schedule.period, self.schedule.role == b"keeper"
        if (yield from self._store.checking(period, is_keeper=is_keeper)):
            self.start_afresh()

    def _polling(self, want: int, holding: int, is_admitted: bool) -> Exchange[None]:
        held, pacer, asked_at = self._held, self._held.pacer, monotonic()
        self._retries_first, self.has_news = not self._retries_first, False
        poll = yield from self._store.polling(
            held.worker_record() if self._bells.must_register else None,
            want=want,
            holding=holding,
            retries_first=self._retries_first,
            peeks=self._peeks,
            period=self.schedule.period,
            watch=self._bells.watch,
            also_running=self._also_running,
            reservation=pacer and pacer.reservation(self.clock, self.arrivals.with_all_held()),
            alone_for=self._solitude.alone_for,
        )
        self._bells.polled(poll)
        self._solitude.polled(self._context, poll)
        if poll.state == b"alone":
            poll = poll._replace(claimed=[row for row in poll.claimed if self._begin_trial(row)])
        has_unseen = poll.pending_before > len(held.all)
        self.last_poll = poll._replace(claimed=[])
        self.firing.told(poll.next_tick)
        self.read_clock(poll.now, asked_at)
        if pacer:
            pacer.add(poll, self.clock)
        self._accept(poll.claimed, asked_at, is_admitted=is_admitted)
        for message_id, task, outcome in poll.ended:
            report_ending(
                self._context, text_of(message_id), text_of(task or b""), outcome.decode()
            )
        self.schedule.polled(poll, asked_at, is_busy=bool(held.all))
        if has_unseen:
            self.give_back_unseen()

    def _begin_trial(self, row: Row) -> bool:
        """A death counts against a suspect only once Redis knows that its claim has arrived."""
        entry, _, count, *_ = row
        self.has_unanswered_trial = True
        is_held = self._store.begin_trial(entry, count, self._solitude.alone_for)
        self.has_unanswered_trial = False
        return is_held

    def _sweeping(self) -> Exchange[None]:
        context, asked_at = self._context, monotonic()
        watched = asked_at - self.schedule.watching_since
        swept = yield from self._store.sweeping(watched, self.clock.steady())
        self.schedule.swept(swept, asked_at)
        report_recovery(swept, context.consumer.key, context.metrics, "whose leases had expired")

    def _accept(
        self,
        claimed: list[Row],
        asked_at: float,
        *,
        may_start: bool = True,
        is_admitted: bool = False,
    ) -> None:
        self.arrivals.unpack()  # the claim before, if an error left no time for it
        self.last_claimed = len(claimed)
        if not claimed:
            return
        self.schedule.claimed()
        self._solitude.claimed(self._context)
        if running := self.arrivals.add(
            claimed, self.last_poll, asked_at, may_start=may_start, is_admitted=is_admitted
        ):
            later = Settlement("wait", None, self._context.options.poll_interval)
            self._store.settle([settle_request(run, later) for run in running])
