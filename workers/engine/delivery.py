"""A lease as a worker holds it."""

import math
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from workers.api.client import BaseQueue, require_one_step
from workers.api.join import Join, plan_of
from workers.api.lease import Lease
from workers.broker.enqueue.options import headers_in
from workers.broker.enqueue.outgoing import Outgoing
from workers.broker.keys import keys_of
from workers.broker.leases import count_in
from workers.broker.settle.requests import OnAck, SettleRequest
from workers.core import settlement
from workers.core.clock import monotonic
from workers.core.codec import check_size
from workers.core.envelope import (
    DATA_FIELD,
    DELIVERED_FIELD,
    EXPIRES_FIELD,
    HEADERS_FIELD,
    HINTS_FIELD,
    ID_FIELD,
    OWN_FIELDS_PREFIX,
    Envelope,
    field_of,
)
from workers.core.settlement import Settlement
from workers.declarations.options import QueueOptions
from workers.engine.context import WorkerContext
from workers.engine.on_ack import OnAckBuilder
from workers.features.debounce.options import DEBOUNCE_FIELD
from workers.features.dedup.options import DEDUP_FIELD
from workers.features.joins.state import JOIN_FIELD, JOINED_FIELD, JoinState
from workers.features.joins.store import state_in
from workers.features.partitions.options import PARTITION_FIELD
from workers.features.results.options import KEEP_FIELD
from workers.features.steps.store import Owner, StepStore

# Guards the fields of a lease that the app's threads change. Re-entrant, as a finalizer may settle.
LOCK = threading.RLock()


@dataclass(slots=True)
class Claim:
    """What the deliveries of one round trip share. Redis leased them after `asked_at`."""

    context: WorkerContext
    finish_deferred: Callable[["Delivery", Settlement], None]
    asked_at: float
    arrived_at: float
    start_by: float  # or 0, if the queue is paused
    clock_offset: float  # Redis's clock minus ours
    refusals: int  # see `HeldLeases.refuse`
    counted_at: Mapping[bytes, bytes]  # when each entry's start counts toward a partition's rate
    is_admitted: bool  # the gate's answer to the claim stands for the start too


class _SeldomSet:
    """Fields that few deliveries ever change. As slots, each would cost every message time."""

    hints = b""  # read from its fields
    # Written by the lane that runs it.
    start: bytes | None = None  # the one that it was given under the queue's rate: see `Pacer`
    has_timed_out = False
    has_waited_for_room = False  # in a step, so a timeout is not its own fault
    subject = ""  # what the app calls this work, if not by the message's id
    # Written by any thread, under LOCK.
    probe: Callable[[], bool] | None = None
    is_lost = False
    last_progress: bytes | None = None
    # Written by the heartbeat.
    cancelled = False
    renewed_at = 0.0
    sent_progress: bytes | None = None
    # Written by the watchdog.
    is_overdue = False
    was_held_up = False  # by another handler that blocked the event loop past its timeout
    held_up_at_age = 0.0  # when that was first seen
    was_reported_slow = False


class Delivery(_SeldomSet, Lease[Any]):
    """One is made for every message, from its claim and a row of `Poll.claimed`."""

    __slots__ = (
        *("claim", "entry", "fields", "count", "note", "arrival", "payload", "size", "expires_at"),
        *("own_id", "dedup", "_own_keep", "may_be_traced", "start_by", "started_at", "returned_at"),
        *("thread", "task", "_task_options", "keep_for", "wants_result", "result", "requested"),
        *("_on_ack", "follow_ups", "is_deferred", "is_plain", "acks_in_bulk", "is_urgent"),
        *("settlement", "ended_at"),
    )

    def __init__(
        self,
        claim: Claim,
        entry: bytes,
        fields: list[bytes],
        count: int = 1,
        note: bytes | None = None,
        arrival: bytes | None = None,  # in the backlog, in microseconds on Redis's clock
    ) -> None:
        self.claim, self.entry, self.fields = claim, entry, fields
        self.count, self.note, self.arrival = count, note, arrival
        # Written by the lane that runs it.
        self.start_by = math.inf  # when its `start` lapses, or 0 if none was left for it
        self.started_at = self.returned_at = 0.0
        self.thread = 0
        self.task: str | None = None
        self._task_options: QueueOptions | None = None
        self.keep_for = 0  # how many milliseconds a task's final state is kept
        self.wants_result = False  # first read from its fields
        self.result = b""
        # Written by any thread, under LOCK.
        self.requested: Settlement | None = None
        self._on_ack: OnAckBuilder | None = None
        self.follow_ups: Sequence[Outgoing] = ()
        self.is_deferred = False
        self.is_plain = count == 1  # a first delivery with nothing stored beside it
        self.acks_in_bulk = True  # what is stored beside it, or with its ack, is small and common
        self.is_urgent = False  # someone is waiting for its ack, so it is not held back for others
        # Written by the thread that hands it to the completer.
        self.settlement: Settlement | None = None
        self.ended_at = 0.0
        # Read from its fields.
        self.payload: bytes | None = None
        self.expires_at = math.inf
        self.own_id = self.dedup = ""
        self._own_keep = b""
        self.may_be_traced = False  # it has a field that is not the engine's
        if len(fields) == 2 and fields[0] == DATA_FIELD:
            self.payload, self.size = fields[1], len(fields[1])
            return
        size, at = 0, len(fields)
        while (at := at - 2) >= 0:  # backwards, so that the first of two fields of one name counts
            name, value = fields[at], fields[at + 1]
            size += len(name) + len(value)
            if name == DATA_FIELD:
                self.payload = value
            elif name == KEEP_FIELD:
                self._own_keep = value
            elif name == ID_FIELD:
                self.is_plain, self.own_id = False, value.decode("utf-8", "replace")
            elif name == PARTITION_FIELD:
                self.is_plain = False
            else:
                self._read_rarer_field(name, value)
        self.size = size

    def _read_rarer_field(self, name: bytes, value: bytes) -> None:
        if name == HINTS_FIELD:
            self.hints = value
        elif name == DEDUP_FIELD:
            self.dedup = value.decode("utf-8", "replace")
            self.is_plain, self.is_urgent = False, True
        elif name in (DEBOUNCE_FIELD, JOIN_FIELD, JOINED_FIELD):
            self.is_plain = self.acks_in_bulk = False
            self.wants_result |= name == JOIN_FIELD
        elif name == EXPIRES_FIELD:
            expires = int(value[:15]) / 1000 if value.isdigit() else math.inf
            self.expires_at = expires - self.claim.clock_offset
        else:
            self.may_be_traced = True

    @property
    def id(self) -> str:
        return self.own_id or self.entry.decode()

    @property
    def queue(self) -> str:
        return self.claim.context.consumer.key

    @property
    def delivery(self) -> int:
        earlier = self._field(DELIVERED_FIELD)
        return self.count + (int(earlier[:15]) if earlier.isdigit() else 0)

    @property
    def failures(self) -> int:
        return count_in(self.note, "failures")

    @property
    def lost(self) -> bool:
        context = self.claim.context
        visibility = context.options.visibility_timeout
        held_at = max(self.claim.asked_at, self.renewed_at)
        # The sidecar renews whatever Redis still lists, so it proves nothing after a lapse.
        until, since = context.renewed_for()
        if since - held_at < visibility:
            held_at = max(held_at, until)
        return self.is_lost or monotonic() - held_at >= visibility

    @property
    def stopping(self) -> bool:
        return self.claim.context.stopping

    @property
    def resources(self) -> Any:
        return self.claim.context.resources

    @property
    def options(self) -> QueueOptions:
        return self._task_options or self.claim.context.options

    @property
    def partition(self) -> str | None:
        return self._field(PARTITION_FIELD).decode(errors="replace") or None

    @property
    def join(self) -> JoinState | None:
        field = self._field(JOINED_FIELD)
        return state_in(self.claim.context.address, field) if field else None

    @property
    def headers(self) -> dict[str, str]:
        return headers_in(self.fields)

    @property
    def resumes(self) -> bool:
        """Whether its last run was only interrupted, so that it goes on even past its expiry."""
        return self.count - 1 > count_in(self.note, "ended")

    @property
    def is_running(self) -> bool:
        return bool(self.started_at) and not self.returned_at and self.settlement is None

    @property
    def is_at_work(self) -> bool:
        return self.is_running or (self.is_deferred and self.settlement is None)

    @property
    def log_fields(self) -> dict[str, str]:
        return {"queue": self.queue, "message_id": self.id, "task": self.task or ""}

    def retry(self) -> None:
        self.request(settlement.retry(self.claim.context.options.visibility_timeout))

    def bind_liveness(self, probe: Callable[[], bool]) -> None:
        self.probe = probe

    def request(self, how: Settlement) -> bool:
        """Settle it now if it is deferred, or else when its run ends. True for the first call."""
        with LOCK:
            if self.requested or self.settlement:
                return False
            self.requested, is_deferred = how, self.is_deferred
        if is_deferred:
            self.claim.finish_deferred(self, how)
        return True

    def defer(self) -> bool:
        """False if it has been settled already."""
        with LOCK:
            self.is_deferred = self.requested is None
            return self.is_deferred

    def assign_task(self, task: str, options: QueueOptions, keep_for: int) -> None:
        """A message that says how long its final state is kept overrides the task's `keep_for`."""
        self.task, self._task_options = task, options
        if self._own_keep.isdigit():
            keep_for = int(self._own_keep[:15])
        if keep_for:
            self.keep_for, self.is_plain = keep_for, False
            self.wants_result = self.is_urgent = True

    def add_follow_up(self, key: str, envelope: Envelope) -> None:
        with LOCK:
            builder = self._builder()
            builder.add(Outgoing(keys_of(key), envelope))
            self.follow_ups = builder.follow_ups

    def keep_result(self, result: bytes) -> None:
        self.result = result

    def settle_request(self, how: Settlement) -> SettleRequest:
        facts: dict[str, object] = {}
        # This is how a long handler makes way for a deploy, so it is an interruption.
        is_yielding = self.stopping and how == settlement.retry(0)
        if how.action in ("wait", "invalid") and self.expires_at < math.inf and not is_yielding:
            facts["can_expire"] = True
            # It would only be dropped then, and may hold up its partition until it is.
            how = how._replace(delay=max(0, min(how.delay, self.expires_at - monotonic())))
        facts["map"] = {
            name: value
            for name, value in zip(self.fields[-2::-2], self.fields[::-2], strict=True)
            if name.startswith(OWN_FIELDS_PREFIX) and name not in (HINTS_FIELD, HEADERS_FIELD)
        }
        if self.task:
            facts["task"], facts["keep"] = self.task, self.keep_for
        if self.last_progress:
            facts["progress"] = self.last_progress.decode()
        if self.start:
            facts["start"] = self.start.decode()
        if counted_at := self.claim.counted_at.get(self.entry):
            facts["counted_at"] = counted_at.decode()
        on_ack = (
            self._on_ack.build(self.result) if self._on_ack else self.result and OnAck(self.result)
        )
        return SettleRequest(self.entry, self.count, how, facts, on_ack or None, self.size)

    def _field(self, name: bytes) -> bytes:
        return field_of(self.fields, name) or b""

    def _set_progress(self, encoded: bytes) -> None:
        with LOCK:
            if self.settlement is None:
                self.acks_in_bulk, self.last_progress = False, encoded

    def _settle(self, make: Callable[[], Settlement]) -> None:
        if self.requested is None and self.settlement is None:
            self.request(make())

    def _follow_with(self, queue: BaseQueue[Any], envelope: Envelope) -> None:
        require_one_step(self.claim.context.address, self.queue, queue)
        self.add_follow_up(queue.key, envelope)

    def _follow_with_join(self, join: Join) -> None:
        plan = plan_of(join, self.claim.context.address, self.queue)
        with LOCK:
            self._builder().add_join(plan)
            self.acks_in_bulk = False

    def _builder(self) -> OnAckBuilder:
        if self.requested or self.settlement:
            raise RuntimeError("the lease is already settled: enqueue_on_ack must come first")
        self.is_plain, self._on_ack = False, self._on_ack or OnAckBuilder()
        return self._on_ack

    def _yield_to_drain(self) -> None:
        # Once the handler has settled it otherwise, no later delivery would run the step.
        if self.claim.context.draining and self.requested in (None, settlement.RELEASE):
            super()._yield_to_drain()

    def _exchange_step(self, name: str, value: bytes | None) -> bytes | None:
        context, self.is_plain = self.claim.context, False
        check_size(value or b"", self.options.max_payload_size, "step's value")
        store = StepStore(context.address, keys_of(self.queue))
        owner = Owner(
            context.options.consumer_group, context.name, self.id, self.entry.decode(), self.count
        )
        return store.step(
            owner,
            name,
            value,
            is_over=lambda: bool(self.is_lost or self.settlement),
            on_no_room=self._note_no_room,
        )

    def _note_no_room(self) -> None:
        self.has_waited_for_room = True
        self.claim.context.condition.found_no_room(self.log_fields)
