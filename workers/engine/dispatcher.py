"""The thread that moves messages between Redis and the lanes.

It alone claims and settles, so the two never race.
"""

import math
import threading
from concurrent.futures import Future
from dataclasses import dataclass
from time import monotonic, sleep

from workers.core.errors import WorkqueueError
from workers.engine.batching import HORIZON, PATIENCE, BatchSizer
from workers.engine.completer import Completer
from workers.engine.context import WorkerContext
from workers.engine.fetcher import Fetcher
from workers.engine.gate import Gate
from workers.engine.held import HeldLeases
from workers.engine.outage import Outage
from workers.engine.runner import Runner
from workers.store.leases import LeaseStore
from workers.telemetry import catalogue

# After an outage every lease looks expired. This is enough for live workers to reconnect and renew.
_GRACE_AFTER_OUTAGE = 2.0


@dataclass
class Dispatcher:
    _context: WorkerContext
    _held: HeldLeases
    _store: LeaseStore
    _outage: Outage
    _completer: Completer
    _runner: Runner
    _gate: Gate | None

    def __post_init__(self) -> None:
        # The stages of a stop: nothing unstarted is left; no work is left; all is settled.
        self.withdrawn = threading.Event()
        self.idle = threading.Event()
        self.flushed = threading.Event()
        self._options = self._context.options
        self._wakeup = self._context.wakeup
        self._sizer = BatchSizer(self._options.concurrency)
        self._fetcher = Fetcher(self._context, self._held, self._store, self._sizer)
        self._gate_answer: Future[bool] | None = None
        self._gate_closed_until = 0.0
        self._next_skip = 0.0

    def run(self, *, after_outage: bool) -> None:
        context, is_connected = self._context, not after_outage
        while not self.flushed.is_set():
            self._wakeup.is_pending = False
            try:
                self._give_back_what_cannot_start()
                self._runner.open_lane()
                if not (is_connected or (context.stopping and not self._held.all)):
                    self._reconnect()
                    is_connected = True
                self._settle()
                if not context.stopping:
                    self._claim()
                elif not self._note_progress_of_stop():
                    self._wakeup.sleep(math.inf)
            except WorkqueueError as error:
                is_connected = False
                pause = self._outage.failed("dispatcher", error)
                if not (context.stopping and self._note_progress_of_stop()):
                    sleep(pause)

    def _reconnect(self) -> None:
        self._store.create_group()  # it is gone if Redis was flushed
        self._fetcher.poll_by(0)
        self._fetcher.postpone_sweep(min(_GRACE_AFTER_OUTAGE, self._options.visibility_timeout))
        # A server may take scripts and refuse the rest, which must not pass for many outages.
        self._settle()
        self._store.read_nothing()
        self._outage.succeeded("dispatcher")

    def _give_back_what_cannot_start(self) -> None:
        refusals, now = self._held.refusals, monotonic()
        if refused := refusals != self._fetcher.refusals_seen:
            self._fetcher.refusals_seen = refusals
            self._gate_closed_until = now + self._options.poll_interval
        if self._context.stopping or refused or now >= self._prefetched_expire_at():
            self._held.give_back_prefetched()
            self._sizer.stalled()

    def _prefetched_expire_at(self) -> float:
        try:
            return self._held.prefetched[0].claim.arrived_at + PATIENCE
        except IndexError:
            return math.inf

    def _settle(self) -> None:
        fetcher = self._fetcher
        if not (flushed := self._completer.flush(fetcher.clock_offset)):
            return
        fetcher.poll_by(flushed.next_due if fetcher.last_poll.state == b"open" else 0)
        if flushed.ran:
            self._gate_closed_until = 0  # a freed slot never waits for the next poll
            if not (self._options.max_running or self._options.rates):
                self._sizer.finished(flushed.ran, flushed.seconds)

    def _claim(self) -> None:
        """Do one thing, or wait for one."""
        held, fetcher = self._held, self._fetcher
        held.refill_at = self._sizer.ahead // 2
        if not (want := self._wanted()):
            self._gate_answer = None
            self._context.condition.gate_answered(is_open=True)  # the slots are what is full
            self._count_skipped_poll()
            # Lanes wake us only when the prefetch buffer runs low, so send their acks on a timer.
            self._wakeup.sleep(monotonic() + HORIZON if held.prefetched else self._next_skip)
        elif not fetcher.poll_is_due:
            fetcher.wait_for_messages(want, self._prefetched_expire_at())
        elif self._gate is None or self._gate_is_open(self._gate):
            # Under a rate, this one answer of the gate must do for the start as well.
            fetcher.poll(1 if self._gate and self._options.rates else want)
            if limit := fetcher.last_poll.limit:
                self._context.condition.limited_by(limit.decode())
                self._count_skipped_poll()
            else:
                self._next_skip = monotonic() + self._options.poll_interval

    def _wanted(self) -> int:
        held = self._held
        if held.all and self._fetcher.last_poll.state == b"alone":
            return 0
        if self._runner.is_opening_lane and not held.prefetched:
            return 0  # the last claim was given back unstarted: the event loop is blocked
        return self._sizer.wanted(len(held.all) - len(held.finished), len(held.prefetched))

    def _gate_is_open(self, gate: Gate) -> bool:
        """Sleeps a while unless there is an answer."""
        wake_at = monotonic() + HORIZON if self._held.prefetched else math.inf
        if monotonic() < self._gate_closed_until:
            self._count_skipped_poll()
            wake_at = min(wake_at, self._gate_closed_until)
        elif self._gate_answer is None:
            self._context.condition.gate_asked()
            self._gate_answer = gate.ask()
            self._gate_answer.add_done_callback(lambda _: self._wakeup.wake())
        elif self._gate_answer.done():
            is_open, self._gate_answer = (
                not self._gate_answer.cancelled() and self._gate_answer.result(),
                None,
            )
            self._context.condition.gate_answered(is_open)
            if not is_open:
                self._gate_closed_until = monotonic() + self._options.poll_interval
            return is_open
        self._wakeup.sleep(wake_at)
        return False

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
        if len(held.all) == self._completer.waiting:
            self.idle.set()
        if not held.all:
            self.flushed.set()
        return not held.all
