"""What the manual says becomes of a message, from its enqueue to its end.

`runs.py` adds what workers do, and `orders.py` what operators do. None of them uses the product.
"""

import math
from dataclasses import dataclass, field
from itertools import count

from tests.model.actions import KEEP_RESULT, KEPT, Call, Fan, In

# A message is `delayed` until a poll finds it due, and then `ready` for its first delivery. Once it
# has been claimed it is `leased`, or waits to run `again`. A `successor` waits for its key.
WAITING = "delayed", "successor", "ready", "again"
LIVE = *WAITING, "leased"


@dataclass(eq=False)
class Message:
    """`state` is one of LIVE, or dead, succeeded, cancelled, expired, vanished or duplicate."""

    name: str
    task: str
    options: dict
    serial: int  # the order in which they were sent, which breaks ties between due times
    state: str = "unsent"
    enqueued: int = 0  # this and the next two are places in the order of events
    arrival: float = math.inf
    parked: int = 0
    due: float = 0
    expires: float = math.inf
    ended_at: float = 0
    has_lost_its_id: bool = False  # to a later message
    dedup: tuple | None = None
    debounce: tuple | None = None
    burst_began: float = 0
    member_of: "Join | None" = None
    callback_of: "Join | None" = None
    # Of its runs.
    worker: int | None = None
    claimed_at: float = 0
    started_at: float | None = None  # under its present lease
    was_interrupted: bool = False
    is_cancelled: bool = False  # while it is leased
    is_failing: bool = False
    invalid_since: float | None = None
    deliveries: int = 0
    failures: int = 0
    interruptions: int = 0
    steps: int = 0
    # Of the crashes that it was in.
    lone_crashes: int = 0
    shared_crashes: list = field(default_factory=list)
    is_suspect: bool = False
    must_run_alone: bool = False

    def __repr__(self):
        return f"<{self.name}, {self.state}>"

    @property
    def has_started(self):
        return self.started_at is not None

    @property
    def partition(self):
        return self.options.get("partition")

    @property
    def priority(self):
        return self.options.get("priority", 0)


@dataclass(eq=False)
class Join:
    members: list
    then: Message
    otherwise: Message | None
    waits_for: list
    status: str = "open"
    succeeded: list = field(default_factory=list)
    failed: int = 0
    is_cancelled: bool = False
    callback: Message | None = None  # or the message that it was a duplicate of

    @property
    def waits_for_parked(self):
        return not (self.otherwise or self.failed or self.is_cancelled)


class Model:
    def __init__(self, options, clock):
        self.options, self.clock = options, clock
        self.messages, self.joins = {}, {}  # by name; only the unfinished joins
        self.is_paused = False
        self.endings = []  # that `on_end` has yet to hear of
        self._chosen = {}  # id -> the message that took it last
        self.events = count(1)
        self._dedup = {}  # key -> the message that took it last, and until when it holds it

    @property
    def now(self):
        return self.clock.now

    def in_state(self, *states):
        return [each for each in self.messages.values() if each.state in states]

    def has_expired(self, message):
        """Expiry bars a first start and a retry, but not the rest of an interrupted run."""
        return self.now > message.expires and not message.was_interrupted

    def is_known(self, message):
        """Live, parked or kept."""
        is_kept = message.task == KEPT and self.now < message.ended_at + KEEP_RESULT
        return message.state in (*LIVE, "dead") or (is_kept and message.state != "vanished")

    def is_bound_to_run(self, message):
        """Only such a message may stand for another."""
        if message.state == "leased":
            return not message.is_cancelled
        return not self.has_expired(message)

    # Enqueueing.

    def send(self, sent):
        """Returns the message that stands for a `Call`."""
        if isinstance(sent, Call):
            return self._add(self._new(sent))
        members = list(map(self._new, sent.members))
        then, otherwise = self._new(sent.then), sent.otherwise and self._new(sent.otherwise)
        join = self.joins[then.name] = Join(members, then, otherwise, [*members])
        for member in members:
            member.member_of = join
            self._add(member)
        return self._close_if_done(join)

    def _new(self, call):
        options = {
            name: In(self.now + value.seconds) if isinstance(value, In) else value
            for name, value in call.options.items()
        }
        message = Message(call.name, call.task, options, next(self.events))
        message.dedup = (call.task, options["dedup"]) if "dedup" in options else None
        message.debounce = (call.task, options["debounce"]) if "debounce" in options else None
        self.messages[call.name] = message
        return message

    def _add(self, message):
        chosen = message.options.get("id")
        holder = self._chosen.get(chosen)
        if original := (holder and self.is_known(holder) and holder) or self._original_of(
            message.dedup
        ):
            message.state = "duplicate"
            return original
        if chosen:
            self._chosen[chosen] = message
        if holder:
            holder.has_lost_its_id = True
        if message.dedup:
            self._dedup[message.dedup] = message, math.inf
        options, message.enqueued = message.options, next(self.events)
        delay = options.get("delay", 0)
        due = options["at"].seconds if "at" in options else self.now + delay
        self.replace_under_key(message)
        if message.debounce:
            due = min(due, message.burst_began + options.get("debounce_max", 10 * delay))
        self.store(message, due)
        expires = options.get("expires", math.inf)
        message.expires = expires.seconds if isinstance(expires, In) else message.due + expires
        return message

    def store(self, message, due):
        """A successor that is due at once takes its place in line now, and not when it is free."""
        message.due, is_due = max(due, self.now), due <= self.now
        message.arrival = next(self.events) if is_due else math.inf
        is_successor = self.under_key(message.debounce)
        message.state = "successor" if is_successor else "ready" if is_due else "delayed"

    # Dedup and debounce keys.

    def _original_of(self, dedup):
        holder, until = self._dedup.get(dedup, (None, 0))
        if self.now > until or (holder.state in LIVE and not self.is_bound_to_run(holder)):
            return None
        return holder

    def _free_dedup(self, message, after=0):
        if self._dedup.get(message.dedup) == (message, math.inf):
            self._dedup[message.dedup] = message, (self.now + after if after else 0)

    def under_key(self, debounce):
        """The live messages with this key: the one that holds it, and then any successor."""
        found = [each for each in self.in_state(*LIVE) if debounce and each.debounce == debounce]
        return sorted(found, key=lambda each: each.state == "successor")

    def replace_under_key(self, message):
        """A burst lasts for as long as each message replaces one that was never claimed."""
        replaced = [each for each in self.under_key(message.debounce) if each.state != "leased"]
        unclaimed = [each.burst_began for each in replaced if each.state != "again"]
        message.burst_began = min(unclaimed, default=self.now)
        for each in reversed(replaced):
            self.end(each, "cancelled")

    # Ending.

    def cancel(self, message, running):
        if message.state in WAITING:
            self.end(message, "cancelled")
        elif message.state == "leased" and running and not message.is_cancelled:
            message.is_cancelled = True
            self._free_dedup(message)
        else:
            return False
        return True

    def end(self, message, state, follow_ups=()):
        was_live, message.state, message.ended_at = message.state in LIVE, state, self.now
        if self.options.get("on_end") and state != "vanished":
            status = "failed" if state == "dead" else state
            self.endings.append((message.name, status, message.failures))
        has_run = state not in ("cancelled", "expired")
        self._free_dedup(message, after=has_run and message.options.get("dedup_for", 0))
        if was_live and (left := self.under_key(message.debounce)) and left[0].state == "successor":
            left[0].state = "delayed" if left[0].arrival == math.inf else "ready"
        if state == "dead":
            message.parked = next(self.events)
        for each in sorted(follow_ups, key=lambda each: isinstance(each, Fan)):  # joins go last
            self.send(each)
        if (join := message.member_of) and not (state == "dead" and join.waits_for_parked):
            self._count_member(message)
        if (join := message.callback_of) and state != "dead":
            del self.joins[join.then.name]

    # Joins.

    def cancel_join(self, join):
        if join.status != "open" or join.is_cancelled:
            return False
        join.is_cancelled = True
        for member in [*join.waits_for]:
            self.cancel(member, running=True)
        self._count_parked_members(join)
        return True

    def sweep(self):
        """Joins learn of what could not tell them."""
        for name, join in [*self.joins.items()]:
            self._count_parked_members(join)
            if join.callback and join.callback.state not in (*LIVE, "dead"):
                del self.joins[name]

    def _count_parked_members(self, join):
        for member in [*join.waits_for]:
            if member.state == "dead" and not join.waits_for_parked:
                self._count_member(member)

    def _count_member(self, member):
        join, member.member_of = member.member_of, None
        join.waits_for.remove(member)
        if member.state == "succeeded":
            join.succeeded.append(member)
        else:
            join.failed += 1
        self._close_if_done(join)

    def _close_if_done(self, join):
        if join.waits_for:
            return
        join.status = "cancelled" if join.is_cancelled else "failed" if join.failed else "succeeded"
        if callback := join.then if join.status == "succeeded" else join.otherwise:
            callback.callback_of = join
            join.callback = self._add(callback)
        else:
            del self.joins[join.then.name]
