"""What an operator can see of a queue, and do to it."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from workers.broker.inspect.dead import DeadLetter, DeadLetters
from workers.broker.inspect.messages import LiveMessages
from workers.broker.keys import keys_of
from workers.broker.replies import pairs, text_of
from workers.broker.scripts import Script
from workers.core.errors import WorkqueueError
from workers.redis.address import Address


class ReadStats(Script[bytes], file="stats.lua"):
    """Returns the fields of `QueueStats`, as JSON."""


class ReadWorkers(Script[tuple[int, list[bytes], list[Any], bytes]], file="workers.lua"):
    """Returns Redis's time, the workers' records, the owners of leases, and the recent deaths as
    JSON. An owner has its name, how many it holds and the first `limit` of them.
    """

    limit: int


class FindWrongType(Script[tuple[bytes, bytes, bytes] | None], file="wrong_type.lua"):
    """Returns a key of the queue, the type that it has, and the one that it should have."""


class Pause(Script[None], file="pause.lua"):
    """Pause the queue, or resume it."""

    paused: bool


class Advance(Script[int | None], file="advance.lua"):
    """Make delayed messages and retries due sooner. Returns how long it is until the next is."""

    by: int


class QueueStats(NamedTuple):
    """`totals` are the fleet's settlements by outcome; two readings and `at` give a rate."""

    entries: int
    ready: int
    running: int
    delayed: int
    dead: int
    paused: bool
    oldest_ready_age: float
    totals: dict[str, int]
    at: float
    blocked: int = 0  # of the ready ones, if their partitions' limits hold back the whole backlog
    failing: int = 0
    held_by: Sequence[str] = ()  # the keys of some of the task limits that messages wait for
    lost_replicas: int = 0  # those that have lately gone without shutting down
    # The `count` of tasks that Celery retries after a failure, and the latest one's `error`.
    retrying: Mapping[str, Any] | None = None
    # The total of those processed when a message was last `parked`, and when a worker last `died`.
    successes_before: Mapping[str, int] = MappingProxyType({})


class WorkerRecord(NamedTuple):
    name: str
    replica: str
    pid: int
    concurrency: int
    leased: int
    stopping: bool
    visibility_timeout: float
    silent_for: float
    renewal_period: float
    # What the worker says holds it back: "gate", or the name of a limit.
    held_back_by: str | None
    partition_limit: str | None  # the options by which it limits each partition
    pool: str | None = None
    busy: int | None = None  # in a pool, the slots in use for any of its queues
    gate_error: str | None = None  # what its `ready` function raised when last asked
    stuck: int = 0  # how many of its runs are


class HeldLease(NamedTuple):
    id: str
    owner: str
    age: float


class StuckLease(NamedTuple):
    """Its handler has given no sign of progress for `quiet_for` seconds."""

    id: str
    owner: str
    age: float
    quiet_for: float
    task: str | None = None
    subject: str | None = None  # what the app calls it, if not by that id


class Death(NamedTuple):
    """As recover/deaths.lua describes it."""

    kind: str
    replica: str
    age: float
    pid: int = 0
    how: str = ""


class Roster(NamedTuple):
    """`stuck` has a few of each worker's, the longest quiet first, and `deaths` the latest first.

    `settled` has, by outcome, how many seconds ago each worker settled its last few deliveries.
    `task_limits` has the settings of some limits, by their keys.
    """

    workers: list[WorkerRecord]
    longest_held: list[HeldLease]
    stuck: list[StuckLease]
    settled: dict[str, list[float]]
    deaths: list[Death]
    task_limits: dict[str, str]


class Admin(DeadLetters, LiveMessages):
    def __init__(self, address: Address, key: str, group: str) -> None:
        super().__init__(address, keys_of(key), group)

    def stats(self) -> QueueStats:
        return _stats(self.run(ReadStats()))

    def roster(self, leases: int = 5) -> Roster:
        now, flat, owners, deaths = self.run(ReadWorkers(limit=leases))
        records = {text_of(name): json.loads(record) for name, record in sorted(pairs(flat))}
        for record in records.values():
            record["silent_for"] = (now - record["seen"]) / 1000
        leased = {text_of(owner): count for owner, count, _ in owners}
        held = [
            _lease(row, text_of(owner), records.get(text_of(owner), {}))
            for owner, _, rows in owners
            for row in rows
        ]
        roster = Roster([], _longest_first(held)[:leases], [], {}, _deaths(deaths), {})
        for name, record in records.items():
            stuck = _stuck(name, record, held) if name in leased else []
            roster.stuck.extend(stuck)
            if "replica" in record:
                roster.workers.append(_worker(name, record, leased.get(name, 0), len(stuck)))
            roster.task_limits.update(record.get("task_limits", {}))
            for outcome, ages in record.get("settled", {}).items():
                since = (now - record.get("spoke_at", record["seen"])) / 1000
                roster.settled.setdefault(outcome, []).extend(age + since for age in ages)
        roster.stuck.sort(key=lambda lease: -lease.quiet_for)
        return roster

    def letters_since(self, moment: float, most: int) -> list[DeadLetter]:
        """The newest first."""
        key, since = self.keys.prefix + "dead", round(moment * 1000)
        ids = self.call(("ZREVRANGEBYSCORE", key, "+inf", since, "LIMIT", 0, most))
        return list(self.dead_letters(list(map(text_of, ids)), whole=False))

    def wrong_type(self) -> str | None:
        """Names a key that makes the queue unreadable, since Redis's own error does not."""
        if not (found := self.run(FindWrongType())):
            return None
        name, kind, wanted = map(text_of, found)
        return f"the key {name!r} has the wrong type: it holds a {kind}, not a {wanted}"

    def advance(self, millis: int) -> int | None:
        """For tests: make what waits due that much sooner. Returns the time until the next is."""
        return self.run(Advance(by=millis))

    def exists(self) -> bool:
        """Whether it has ever had a worker or a message, as far as Redis knows."""
        outside = (self.keys.prefix + name for name in ("delayed", "backlog", "dead"))
        return bool(self.call(("EXISTS", self.keys.stream, *outside)))

    def set_paused(self, paused: bool) -> None:
        self.run(Pause(paused=paused))


class IdleDetector:
    """Queues are read one by one and may feed each other, so one idle reading proves nothing."""

    def __init__(self) -> None:
        self._totals: object = None

    def confirms(self, readings: Sequence[QueueStats], *, look_idle: bool) -> bool:
        """Whether this reading and the last both looked idle, with no settlement between them."""
        before, self._totals = (
            self._totals,
            [each.totals for each in readings] if look_idle else None,
        )
        return look_idle and before == self._totals


def stats_of(admins: Iterable[Admin]) -> dict[str, QueueStats | WorkqueueError]:
    """Each key's counts or Redis's refusal, in one round trip for each server or Cluster slot."""
    by_server = defaultdict[object, list[Admin]](list)
    for admin in admins:
        by_server[admin.server].append(admin)
    found = {}
    for own in by_server.values():
        replies = own[0].attempt([ReadStats().on(each.keys, each.group) for each in own])
        for admin, reply in zip(own, replies, strict=True):
            found[admin.keys.stream] = reply if isinstance(reply, WorkqueueError) else _stats(reply)
    return found


def _stats(reply: bytes) -> QueueStats:
    found = json.loads(reply)
    totals = {outcome: int(total) for outcome, total in dict(found.pop("totals")).items()}
    before = {fault: totals.pop(f"processed:{fault}", 0) for fault in ("parked", "died")}
    return QueueStats(totals=totals, at=found.pop("now") / 1000, successes_before=before, **found)


def _worker(name: str, record: Mapping[str, Any], leased: int, stuck: int) -> WorkerRecord:
    return WorkerRecord(
        name=name,
        replica=record["replica"],
        pid=record["pid"],
        concurrency=record["concurrency"],
        leased=leased,
        stopping=record["stopping"],
        visibility_timeout=record["visibility"] / 1000,
        silent_for=record["silent_for"],
        renewal_period=record.get("renewal", record["visibility"] / 4) / 1000,
        held_back_by=record.get("held_back_by"),
        partition_limit=record.get("partition_limit"),
        pool=record.get("pool"),
        busy=record.get("busy"),
        gate_error=record.get("gate_error"),
        stuck=stuck and max(stuck, record.get("stuck_slots", 0)),
    )


def _stuck(name: str, record: Mapping[str, Any], held: Iterable[HeldLease]) -> list[StuckLease]:
    """A worker whose handler holds the GIL says nothing, and its sidecar renews for it."""
    since, mute_for = record["silent_for"], _mute_for(record)
    if mute_for > max(record.get("warn_timeout", math.inf), record.get("renewal", 0) / 1000):
        own = (lease for lease in held if lease.owner == name)
        return [StuckLease(each.id, name, max(each.age, mute_for), mute_for) for each in own]
    return [
        StuckLease(
            *(run["id"], name, run["age"] + since, run["quiet_for"] + since),
            task=run.get("task"),
            subject=run.get("subject"),
        )
        for run in record.get("stuck", ())
    ]


def _mute_for(record: Mapping[str, Any]) -> float:
    return float(record["seen"] - record.get("spoke_at", record["seen"])) / 1000


def _deaths(reply: bytes) -> list[Death]:
    return sorted((Death(**each) for each in json.loads(reply)), key=lambda death: death.age)


def _lease(pending: Sequence[Any], owner: str, record: Mapping[str, Any]) -> HeldLease:
    entry, idle = pending[0].decode(), pending[2]
    # Renewal resets the idle time, so a worker publishes the ages of its oldest leases.
    message_id, age = dict(record.get("oldest", {})).get(entry, (entry, None))
    return HeldLease(message_id, owner, idle / 1000 if age is None else age + record["silent_for"])


def _longest_first(leases: list[HeldLease]) -> list[HeldLease]:
    return sorted(leases, key=lambda lease: -lease.age)
