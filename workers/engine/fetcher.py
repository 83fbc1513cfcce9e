"""Claims messages.

Most come by a plain blocking read. A *look* is the script that does the rest: it claims what was
put back or has fallen due, and applies pause and the limits. A queue with a gate or a limit must
not claim before asking, so it only peeks at the stream, and claims by looks alone.
"""

import logging
import math
from collections.abc import Callable
from time import monotonic
from typing import Any

from workers.core.settlement import GIVE_BACK, Settlement
from workers.engine.batching import BatchSizer
from workers.engine.delivery import Claim, Delivery
from workers.engine.desk import Desk
from workers.store.leases import LeaseStore, Look, Recovery, SettleRequest, start_slack
from workers.telemetry import catalogue
from workers.telemetry.metrics import MetricBuffer

log = logging.getLogger(__name__)

# Whatever the poll interval, so that a pause or a due time is never missed for long.
_LOOK_PERIOD = 1.0
# Due times closer together than this are served by one look.
_SHORTEST_WAIT = 0.005


class Fetcher:
    def __init__(
        self, desk: Desk, store: LeaseStore, sizer: BatchSizer, record: Callable[[], str]
    ) -> None:
        options = desk.options
        self.peeks = bool(desk.consumer.ready or options.max_running or options.rate)
        self.last_look = Look(b"open", [], 0, None, 0, None, None)
        self.clock_offset = 0.0
        self._desk = desk
        self._store = store
        self._sizer = sizer
        self._record = record
        self._next_due = 0.0
        self._next_routine_look = 0.0
        self._next_sweep = 0.0
        self._retries_first = False

    @property
    def look_is_due(self) -> bool:
        return monotonic() >= min(self._next_due, self._next_routine_look)

    def look_by(self, moment: float) -> None:
        self._next_due = min(self._next_due, moment)

    def spare_others(self, seconds: float) -> None:
        """After an outage every lease looks expired: let the owners renew first."""
        self._next_sweep = monotonic() + seconds

    def look(self, want: int) -> None:
        desk, asked_at = self._desk, monotonic()
        holding, sweep = len(desk.held), asked_at >= self._next_sweep
        self._retries_first = not self._retries_first
        request = {
            "want": want,
            "holding": holding,
            "retries_first": self._retries_first,
            "peeks": self.peeks,
            "downstream": desk.consumer.downstream,
        }
        look = self._store.look(self._record(), request, sweep=sweep)
        now = monotonic()
        self.last_look = look._replace(claimed=[])
        self.clock_offset = look.now / 1000 - now
        self._accept(look.claimed, asked_at)

        if recovery := look.swept:
            self._next_sweep = asked_at + (0 if recovery.more else desk.options.poll_interval)
            report_recovery(recovery, desk.consumer.key, desk.metrics, "whose leases had expired")
        self._next_routine_look = min(asked_at + _LOOK_PERIOD, self._next_sweep)
        if look.next_due_in == 0 or (self.peeks and look.claimed):
            self._next_due = 0
        elif look.next_due_in is None:
            self._next_due = math.inf
        else:
            self._next_due = now + max(look.next_due_in / 1000, _SHORTEST_WAIT)
        if look.pending_before > holding:
            self._give_back_unseen()

    def wait_for_messages(self, want: int, wake_at: float) -> None:
        """Block in Redis until there is something to do, but no later than `wake_at`."""
        desk, asked_at = self._desk, monotonic()
        is_open = self.last_look.state == b"open"
        # A lease's age counts from `asked_at`, so a short visibility timeout needs short reads.
        block = min(self._next_routine_look - asked_at, desk.options.visibility_timeout / 2)
        may_block = desk.wakeup.begin_read(min(wake_at, self._next_due))
        block = max(block, 0.001) if may_block else 0
        try:
            if is_open and not self.peeks:
                entries, bell = self._store.read(want, block)
            else:
                after = self.last_look.last_delivered if is_open else None
                entries, bell = [], {b"look"} if self._store.peek(after, block) else set()
        finally:
            desk.wakeup.end_read()
        self._accept(entries, asked_at, may_start=b"pause" not in bell)
        if bell - {b"nudge"}:
            self._next_due = 0

    def _accept(self, rows: list[list[Any]], asked_at: float, *, may_start: bool = True) -> None:
        if not rows:
            return
        desk, now = self._desk, monotonic()
        start_by, counted_at = asked_at + desk.options.visibility_timeout, None
        if desk.options.rate:
            start_by = min(start_by, now + start_slack(desk.options.rate))
            counted_at = self.last_look.now
        claim = Claim(desk, asked_at, now, start_by if may_start else 0, counted_at)
        leases = {row[0]: Delivery(claim, *row) for row in rows}
        # A lease that was lost can come round again while its first run still goes on here.
        running = [leases.pop(entry) for entry in desk.held.keys() & leases.keys()]
        desk.held.update(leases)
        desk.backlog.extend(leases.values())
        desk.open_lane()
        self._sizer.claimed(max([lease.size for lease in leases.values()], default=0))
        if running:
            later = Settlement("wait", None, desk.options.poll_interval)
            self._store.settle([], [lease.ending(later) for lease in running])

    def _give_back_unseen(self) -> None:
        """A claim whose reply was lost leaves entries pending that this worker never saw."""
        unseen = [
            SettleRequest(entry, count, GIVE_BACK)
            for entry, count in self._store.pending()
            if entry not in self._desk.held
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
