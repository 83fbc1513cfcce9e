"""What becomes of one claimed message in this worker, until it is settled."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias, TypeVar

from workers.broker.settle.requests import OnAck
from workers.core.clock import monotonic
from workers.core.settlement import Settlement
from workers.declarations.options import QueueOptions
from workers.engine.shared.context import WorkerContext
from workers.engine.shared.message import Message
from workers.features.figures.figures import Verdict

T = TypeVar("T")

# waiting ──> running ──> ended ──> deferred
# A run is finished once it has a `settlement`, which it may get in any phase but "running".
Phase: TypeAlias = Literal["waiting", "running", "ended", "deferred"]

# One for all runs, as few ever take it. Re-entrant, as a finalizer may settle a lease.
_LOCK = threading.RLock()


@dataclass(slots=True, weakref_slot=True, eq=False, repr=False)
class Run:
    """Any thread reads it. The app never sees it, and holds its `lease` instead."""

    message: Message
    context: WorkerContext

    # Its lane writes these or, if none takes it, whoever gives it back.
    options: QueueOptions  # its task's, once it is routed
    task: str | None = None
    keep_for: int = 0  # how many milliseconds a task's final state is kept
    start: bytes | None = None  # the one that it was given under the queue's rate: see `Pacer`
    start_by: float = math.inf  # when that lapses, or 0 if it may not start
    phase: Phase = "waiting"
    thread: int = 0
    started_at: float = 0
    returned_at: float = 0
    has_timed_out: bool = False
    subject: str = ""  # what the app calls this work, if not by the message's id
    result: bytes = b""
    is_callback: bool = False  # it runs an `on_end`, and not a handler
    verdict: Verdict | Literal["uncounted"] | None = None  # if its settlement would mislead

    # Any thread writes these, through the methods below and under the lock.
    requested: Settlement | None = None
    on_ack: OnAck | None = None
    progress: bytes | None = None
    progressed_at: float = 0  # its last report, or its last step
    probe: Callable[[], bool] | None = None
    has_more_in_redis: bool = False  # than its entry, which its ack must remove too
    has_waited_for_room: bool = False  # so a timeout is not its own fault
    is_lost: bool = False
    _lease: object = None
    _finish_deferred: Callable[["Run", Settlement], None] | None = None

    # The heartbeat writes these.
    renewed_at: float = 0
    cancelled: bool = False
    is_forced: bool = False

    # The watchdog writes these.
    is_overdue: bool = False
    was_held_up: bool = False  # by another handler that blocked the event loop past its timeout

    # Whoever hands it to the completer writes these, and from then on the completer.
    settlement: Settlement | None = None
    finished_at: float = 0

    @property
    def id(self) -> str:
        return self.message.id

    @property
    def queue(self) -> str:
        return self.context.consumer.key

    @property
    def log_fields(self) -> dict[str, str]:
        return {"queue": self.queue, "message_id": self.id, "task": self.task or ""}

    @property
    def lease(self) -> object:
        """Made on first use, since most handlers never ask for it."""
        with _LOCK:
            self._lease = self._lease or self.context.worker.make_lease(self)
            return self._lease

    @property
    def is_at_work(self) -> bool:
        return self.phase == "running" or (self.phase == "deferred" and self.settlement is None)

    @property
    def is_decided(self) -> bool:
        return bool(self.requested or self.settlement)

    @property
    def may_be_lost(self) -> bool:
        visibility = self.context.options.visibility_timeout
        held_at = max(self.message.claim.asked_at, self.renewed_at)
        # The sidecar renews whatever Redis still lists, so it proves nothing after a lapse.
        until, since = self.context.worker.host.renewed_for()
        if since - held_at < visibility:
            held_at = max(held_at, until)
        return self.is_lost or monotonic() - held_at >= visibility

    def request(self, how: Settlement) -> bool:
        """Settle it now if it is deferred, or else when its run ends. True for the first call."""
        with _LOCK:
            if self.is_decided:
                return False
            self.requested, finish = how, self._finish_deferred
        if finish:
            finish(self, how)
        return True

    def defer(self, finish: Callable[["Run", Settlement], None]) -> bool:
        """Leave it to the first `request`, which calls `finish`. False if that has come already."""
        with _LOCK:
            if self.requested is None:
                self.phase, self._finish_deferred = "deferred", finish
            return self.phase == "deferred"

    def abandon(self) -> None:
        """Its lane has failed, so nothing is working on it any more."""
        if self.phase == "running":
            self.returned_at, self.phase = monotonic(), "ended"

    def finish(self, how: Settlement, now: float) -> None:
        self.settlement, self.finished_at = how, now
        self._lease = None  # the two refer to each other, which would keep the payload in memory

    def store_on_ack(self, add: Callable[[OnAck, T], None], item: T) -> None:
        with _LOCK:
            if self.requested or self.settlement:
                raise RuntimeError("the lease is already settled: enqueue_on_ack must come first")
            on_ack = self.on_ack or OnAck()
            add(on_ack, item)
            self.on_ack = on_ack

    def set_progress(self, encoded: bytes) -> None:
        with _LOCK:
            if self.settlement is None:
                self.has_more_in_redis, self.progress = True, encoded
                self.progressed_at = monotonic()

    def note_step(self) -> None:
        with _LOCK:
            self.has_more_in_redis, self.progressed_at = True, monotonic()

    def set_probe(self, probe: Callable[[], bool]) -> None:
        with _LOCK:
            self.probe = probe

    def note_more_in_redis(self) -> None:
        with _LOCK:
            self.has_more_in_redis = True

    def note_no_room(self) -> None:
        with _LOCK:
            self.has_waited_for_room = True
        self.context.condition.found_no_room(self.log_fields)

    def mark_lost(self) -> bool:
        """True for the first call."""
        with _LOCK:
            was_lost, self.is_lost = self.is_lost, True
        return not was_lost
