"""Claims messages.

Most come by a plain blocking read. A *poll* is the script that does the rest: it claims what was
put back or has fallen due or waits in the backlog, and applies pause and the limits. A queue with a
gate or a limit must not claim before asking, so it only peeks at the stream, and claims by
polls alone.
"""

import logging
import math
from time import monotonic
from typing import Any

from workers.core.settlement import GIVE_BACK, Settlement
from workers.engine.batching import BatchSizer
from workers.engine.clock import ClockWatch
from workers.engine.context import WorkerContext
from workers.engine.delivery import Claim, Delivery
from workers.engine.held import HeldLeases
from workers.engine.stats import EXPIRED
from workers.store.connection import ReplyTooLargeError
from workers.store.leases import LeaseStore, Poll, Recovery, start_slack
from workers.store.listing import text_of
from workers.store.settling import SettleRequest
from workers.telemetry import catalogue
from workers.telemetry.metrics import MetricBuffer

log = logging.getLogger(__name__)

# Whatever the poll interval, so that a pause or a due time is never missed for long.
_POLL_PERIOD = 1.0
# Due times closer together than this are served by one poll.
_SHORTEST_WAIT = 0.005


class Fetcher:
    """For the dispatcher's thread alone."""

    def __init__(
        self, context: WorkerContext, held: HeldLeases, store: LeaseStore, sizer: BatchSizer
    ) -> None:
        consumer, options = context.consumer, context.options
        self.last_poll = Poll(b"open", [], 0, None, 0, None)
        self.clock_offset = 0.0  # Redis's clock minus ours, in seconds
        self.refusals_seen = 0
        self._context = context
        self._held = held
        self._store = store
        self._sizer = sizer
        self._peeks = bool(
            consumer.ready or options.max_running or options.rates or options.partition_places
        )
        self._also_running = [key for key in consumer.limit_group[1:] if key != consumer.key]
        self._next_due = 0.0
        self._next_routine_poll = 0.0
        self._next_sweep = 0.0
        self._watching_since = monotonic()
        self._clock = ClockWatch(max(options.visibility_timeout, 2 * _POLL_PERIOD))
        self._retries_first = False

    @property
    def poll_is_due(self) -> bool:
        return monotonic() >= min(self._next_due, self._next_routine_poll)

    def poll_by(self, moment: float) -> None:
        self._next_due = min(self._next_due, moment)

    def postpone_sweep(self, seconds: float) -> None:
        self._watching_since = monotonic()
        self._next_sweep = max(self._next_sweep, self._watching_since + seconds)

    def poll(self, want: int) -> None:
        if monotonic() >= self._next_sweep:
            self._sweep()
        asked_at, holding = monotonic(), len(self._held.all)
        self._retries_first = not self._retries_first
        poll = self._store.poll(
            self._held.worker_record(),
            want=want,
            holding=holding,
            retries_first=self._retries_first,
            peeks=self._peeks,
            also_running=self._also_running,
        )
        now = monotonic()
        self.last_poll = poll._replace(claimed=[])
        self._note_clock(poll.now / 1000, asked_at, now)
        self._accept(poll.claimed, asked_at)
        for message_id, task in poll.expired:
            self._report_expired(text_of(message_id), text_of(task or b""))
        self._next_routine_poll = min(asked_at + _POLL_PERIOD, self._next_sweep)
        if poll.next_due_in == 0 or (self._peeks and poll.claimed):
            self._next_due = 0
        elif poll.next_due_in is None:
            self._next_due = math.inf
        else:
            self._next_due = now + max(poll.next_due_in / 1000, _SHORTEST_WAIT)
        if poll.pending_before > holding:
            self._give_back_unseen()

    def wait_for_messages(self, want: int, until: float) -> None:
        """Block in Redis until there is something to do."""
        context, asked_at = self._context, monotonic()
        is_open = self.last_poll.state == b"open"
        # A lease's age counts from `asked_at`, so a short visibility timeout needs short reads.
        block = min(self._next_routine_poll - asked_at, context.options.visibility_timeout / 2)
        block = max(block, 0.001) if context.wakeup.begin_read(min(until, self._next_due)) else 0
        try:
            if is_open and not self._peeks:
                read = self._store.read(want, block)
            else:
                read = self._store.peek(self.last_poll.last_delivered if is_open else None, block)
        except ReplyTooLargeError:
            # Large messages came without warning. A poll takes only as many as fit.
            self._sizer.stalled()
            self._give_back_unseen()
            return
        finally:
            context.wakeup.end_read()
        self._accept(read.claimed, asked_at, may_start=not read.is_paused)
        if read.should_poll:
            self._next_due = 0

    def _note_clock(self, redis_time: float, asked_at: float, answered_at: float) -> None:
        self.clock_offset = redis_time - answered_at
        if self._clock.has_stepped(redis_time, asked_at, answered_at):
            # Redis's clock stepped forward, so leases look older than their owners know them to be.
            self.postpone_sweep(self._context.options.visibility_timeout)

    def _sweep(self) -> None:
        context, asked_at = self._context, monotonic()
        swept = self._store.sweep(asked_at - self._watching_since, self._clock.steady())
        self._watching_since = asked_at
        again_in = math.inf if swept.again_in is None else swept.again_in / 1000
        self._next_sweep = min(asked_at + context.options.poll_interval, monotonic() + again_in)
        report_recovery(swept, context.consumer.key, context.metrics, "whose leases had expired")

    def _accept(self, rows: list[list[Any]], asked_at: float, *, may_start: bool = True) -> None:
        if not rows:
            return
        held, options, now = self._held, self._context.options, monotonic()
        start_by = asked_at + options.visibility_timeout if may_start else 0
        for rate in options.rates:
            start_by = min(start_by, now + start_slack(rate))
        counted_at = self.last_poll.now if options.rates else None
        times = asked_at, now, start_by, self.clock_offset
        claim = Claim(self._context, held.finish_deferred, *times, self.refusals_seen, counted_at)
        leases = {row[0]: Delivery(claim, *row) for row in rows}
        # A lease that was lost can come round again while its first run still goes on here.
        running = [leases.pop(entry) for entry in held.all.keys() & leases.keys()]
        held.all.update(leases)
        held.prefetched.extend(leases.values())
        self._sizer.claimed(max([lease.size for lease in leases.values()], default=0))
        if running:
            later = Settlement("wait", None, options.poll_interval)
            self._store.settle([], [lease.settle_request(later) for lease in running])

    def _report_expired(self, message_id: str, task: str) -> None:
        context = self._context
        context.metrics.count(catalogue.MESSAGES, label="expired")
        fields = {**context.log_fields, "message_id": message_id}
        if task in context.consumer.tasks:
            context.metrics.count(catalogue.TASK_MESSAGES, label="expired", task=task)
            fields["task"] = task
        log.warning(EXPIRED, extra=fields)

    def _give_back_unseen(self) -> None:
        """A claim whose reply was lost leaves entries pending that this worker never saw."""
        unseen = [
            SettleRequest(entry, count, GIVE_BACK)
            for entry, count in self._store.pending()
            if entry not in self._held.all
        ]
        if unseen:
            self._store.settle([], unseen)
            self._next_due = 0


def report_recovery(recovery: Recovery, queue: str, metrics: MetricBuffer, which: str) -> None:
    if recovery.recovered:
        log.info("released %d message(s) %s", recovery.recovered, which, extra={"queue": queue})
    for message_id in recovery.parked:
        metrics.count(catalogue.MESSAGES, label="parked")
        fields = {"queue": queue, "message_id": message_id.decode(errors="replace")}
        log.error("parked: it has crashed its worker max_crashes times", extra=fields)
