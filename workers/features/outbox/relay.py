"""Sends the rows that producers have left behind."""

import logging
import threading
from collections.abc import Collection
from itertools import islice

from workers.core.clock import monotonic
from workers.features.outbox.rounds import Locate, Round
from workers.features.outbox.table import Backlog, Database, Table, declared, text_of_failure
from workers.telemetry import catalogue
from workers.telemetry.metrics import Gauges, Series

log = logging.getLogger(__name__)

_PERIOD, _PERIOD_WITH_NO_OUTBOX = 4.0, 8.0
_PAGE, _MOST_LANES_NAMED = 1000, 500
# Fewer than this are mostly rows that their producers were about to send.
_A_BACKLOG = 100


class Relays:
    """A thread for each outbox that the app declares."""

    def __init__(self, locate: Locate) -> None:
        self._stopping = threading.Event()
        self._relays = [_Relay(*each, locate, self._stopping) for each in declared.items()]

    def start(self) -> None:
        for relay in self._relays:
            threading.Thread(target=relay.run, name="workqueue-relay", daemon=True).start()

    def stop(self) -> None:
        """It does not wait: a relay may end at any point."""
        self._stopping.set()

    @property
    def have_looked(self) -> bool:
        """Whether each has had one go at what was there when it started."""
        return all(relay.has_looked for relay in self._relays)

    @property
    def silence(self) -> float:
        """The longest time for which one has waited on its database or on Redis."""
        return max((monotonic() - relay.heard_at for relay in self._relays), default=0)

    def gauges(self, queues: Collection[str]) -> Gauges:
        """Those of these `queues`, and of any other that has rows."""
        if not self._relays:
            return {}
        is_blind = any(relay.backlogs is None for relay in self._relays)
        gauges: Gauges = {Series(catalogue.OUTBOX_UNREADABLE, key): is_blind for key in queues}
        backlogs = [each for relay in self._relays for each in relay.backlogs or ()]
        for key in {each.queue for each in backlogs}.union(() if is_blind else queues):
            own = [each for each in backlogs if each.queue == key]
            values = {
                catalogue.OUTBOX_ROWS: sum(each.rows for each in own),
                catalogue.OUTBOX_REFUSED: sum(each.refused for each in own),
                catalogue.OUTBOX_AGE: max((each.oldest_age for each in own), default=0),
            }
            gauges |= {Series(name, key): value for name, value in values.items()}
        return gauges


class _Relay:
    def __init__(
        self, name: str, database: Database, locate: Locate, stopping: threading.Event
    ) -> None:
        self.backlogs: list[Backlog] | None = None
        self.has_looked = False
        self.heard_at = monotonic()
        self._name, self._database, self._locate, self._stopping = name, database, locate, stopping
        self._fault: str | None = None

    def run(self) -> None:
        while not self._stopping.is_set():
            try:
                self._database.visit(self._serve)
            except Exception as error:
                self.backlogs = None
                self._tell(text_of_failure(error))
                self._rest(_PERIOD)
            else:
                self.backlogs = []
                self._rest(_PERIOD_WITH_NO_OUTBOX)

    def _serve(self, table: Table) -> None:
        while not self._stopping.is_set():
            round = Round(table, self._locate)
            self.backlogs = table.backlogs()
            is_behind = self._send(table, round, self.backlogs) if self.backlogs else False
            self._tell(round.failure)
            if not is_behind:
                self._rest(_PERIOD)

    def _send(self, table: Table, round: Round, backlogs: list[Backlog]) -> bool:
        """Returns whether to go on at once."""
        table.check_writable()
        # A later row could be behind one that commits after this round has passed its place.
        through = max(each.last_id for each in backlogs)
        after, counted_at = 0, monotonic()
        while after < through and not self._stopping.is_set():
            lanes = list(islice(round.held_lanes, _MOST_LANES_NAMED))
            if not (page := table.page(after, through, _PAGE, round.failed_queues, lanes)):
                break
            sent, deleted = round.sent, round.deleted
            round.send(page)
            after, self.heard_at = page[-1].id, monotonic()
            if round.sent - sent >= _A_BACKLOG and round.deleted == deleted:
                return False  # another relay is ahead, and this one would only add to the load
            if monotonic() > counted_at + _PERIOD:
                self.backlogs, counted_at = table.backlogs(), monotonic()
        return round.deleted >= _A_BACKLOG

    def _rest(self, seconds: float) -> None:
        self.has_looked, self.heard_at = True, monotonic() + seconds
        self._stopping.wait(seconds)

    def _tell(self, fault: str | None) -> None:
        if fault and fault != self._fault:
            log.error("rows cannot leave the outbox in %s: %s", self._name, fault)
        elif self._fault and not fault:
            log.info("the outbox in %s is relayed again", self._name)
        self._fault = fault
