"""The thread that moves messages between Redis and the desk.

It alone claims and settles, so the two never race.
"""

import math
import threading
from collections.abc import Callable
from concurrent.futures import Future
from time import monotonic, sleep

from workers.engine.batching import HORIZON, PATIENCE, BatchSizer
from workers.engine.completer import Completer
from workers.engine.desk import Desk
from workers.engine.fetcher import Fetcher
from workers.engine.outage import Outage
from workers.store.leases import LeaseStore
from workers.telemetry import catalogue

# Enough for every live worker to reconnect and renew.
_GRACE_AFTER_OUTAGE = 2.0


class Dispatcher:
    def __init__(
        self,
        desk: Desk,
        store: LeaseStore,
        outage: Outage,
        record: Callable[[], str],
        ask_gate: Callable[[], Future[bool]],
    ) -> None:
        # The stages of a stop: nothing unstarted is left; no work is left; all is settled.
        self.withdrawn = threading.Event()
        self.idle = threading.Event()
        self.flushed = threading.Event()
        self.completer = Completer(desk, store)
        self._desk = desk
        self._store = store
        self._outage = outage
        self._ask_gate = ask_gate
        self._sizer = BatchSizer(desk.options.concurrency)
        self._fetcher = Fetcher(desk, store, self._sizer, record)
        self._claims_ahead = not (desk.options.max_running or desk.options.rate)
        self._gate_answer: Future[bool] | None = None
        self._gate_closed_until = 0.0
        self._next_poll = 0.0

    def run(self) -> None:
        desk, in_touch = self._desk, True
        while not self.flushed.is_set():
            desk.wakeup.raised = False
            try:
                self._give_back_what_cannot_start()
                if not (in_touch or (desk.stopping and not desk.held)):
                    self._rejoin()
                    in_touch = True
                self._settle()
                if not desk.stopping:
                    self._claim()
                elif not self._note_progress_of_stop():
                    desk.wakeup.sleep(math.inf)
            except Exception as error:
                in_touch = False
                pause = self._outage.failed(self, error)
                if not (desk.stopping and self._note_progress_of_stop()):
                    sleep(pause)

    def _rejoin(self) -> None:
        self._store.join()  # the group is gone if Redis was flushed
        self._fetcher.look_by(0)
        self._fetcher.spare_others(min(_GRACE_AFTER_OUTAGE, self._desk.options.visibility_timeout))
        # A server may take scripts and refuse the rest, which must not pass for many outages.
        self._settle()
        self._store.read_nothing()
        self._outage.succeeded(self)

    def _give_back_what_cannot_start(self) -> None:
        desk, now = self._desk, monotonic()
        if refused := desk.void_before == math.inf:
            desk.void_before = now
            if desk.consumer.ready:
                self._gate_closed_until = now + desk.options.poll_interval
        if desk.stopping or refused or now >= self._backlog_expires_at():
            desk.give_back_backlog()
            self._sizer.stalled()

    def _backlog_expires_at(self) -> float:
        try:
            return self._desk.backlog[0].claim.arrived_at + PATIENCE
        except IndexError:
            return math.inf

    def _settle(self) -> None:
        self.completer.clock_offset = self._fetcher.clock_offset
        if not (flushed := self.completer.flush()):
            return
        self._fetcher.look_by(flushed.next_due if self._fetcher.last_look.state == b"open" else 0)
        if flushed.ran:
            self._gate_closed_until = 0  # a freed slot never waits for the next poll
            if self._claims_ahead:
                self._sizer.finished(flushed.ran, flushed.seconds)

    def _claim(self) -> None:
        """Do one thing, or wait for one."""
        desk, fetcher = self._desk, self._fetcher
        desk.refill_at = self._sizer.ahead // 2
        if not (want := self._wanted()):
            self._gate_answer = None
            self._skip_poll()
            # Lanes report only when the backlog runs low, so look in for their acks.
            desk.wakeup.sleep(monotonic() + HORIZON if desk.backlog else self._next_poll)
        elif not fetcher.look_is_due:
            fetcher.wait_for_messages(want, self._backlog_expires_at())
        elif self._gate_is_open():
            fetcher.look(1 if desk.consumer.ready and desk.options.rate else want)  # see Runner
            if fetcher.last_look.state == b"limited":
                self._skip_poll()
            else:
                self._next_poll = monotonic() + desk.options.poll_interval

    def _wanted(self) -> int:
        desk = self._desk
        if desk.held and self._fetcher.last_look.state == b"alone":
            return 0
        if desk.lane_is_starting and not desk.backlog:
            return 0  # the last claim was given back unstarted: the event loop is blocked
        return self._sizer.wanted(len(desk.held) - len(desk.finished), len(desk.backlog))

    def _gate_is_open(self) -> bool:
        """Otherwise sleeps a while. The gate is the app's code, so it never runs on this thread."""
        desk = self._desk
        if desk.consumer.ready is None:
            return True
        wake_at = monotonic() + HORIZON if desk.backlog else math.inf
        if monotonic() < self._gate_closed_until:
            self._skip_poll()
            wake_at = min(wake_at, self._gate_closed_until)
        elif self._gate_answer is None:
            self._gate_answer = self._ask_gate()
            self._gate_answer.add_done_callback(lambda _: desk.wakeup.nudge())
        elif self._gate_answer.done():
            is_open, self._gate_answer = self._gate_answer.result(), None
            if not is_open:
                self._gate_closed_until = monotonic() + desk.options.poll_interval
            return is_open
        desk.wakeup.sleep(wake_at)
        return False

    def _skip_poll(self) -> None:
        if (now := monotonic()) >= self._next_poll:
            self._next_poll = now + self._desk.options.poll_interval
            self._desk.metrics.count(catalogue.SATURATED)

    def _note_progress_of_stop(self) -> bool:
        """Returns whether the stop is complete."""
        desk = self._desk
        if desk.backlog:  # the stop came in the middle of this round
            return False
        self.withdrawn.set()
        if len(desk.held) == len(self.completer):
            self.idle.set()
        if not desk.held:
            self.flushed.set()
        return not desk.held
