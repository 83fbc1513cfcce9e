"""A queue's workers, and the leases that they hold."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from workers.broker.pooled import Pooled
from workers.broker.replies import pairs, text_of
from workers.broker.scripts import Script

_LONGEST_HELD = 5


class ReadWorkers(Script[tuple[int, list[bytes], list[Any]]], file="workers.lua"):
    """Returns Redis's time, the workers' records, and the owners of leases.

    An owner has its name, how many it holds and the first `limit` of them.
    """

    limit: int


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


class Roster(NamedTuple):
    """`stuck` has a few of each worker's, the longest quiet first.

    `settled` has, by outcome, how many seconds ago each worker settled its last few deliveries.
    `task_limits` has the settings of some limits, by their keys.
    """

    workers: list[WorkerRecord]
    longest_held: list[HeldLease]
    stuck: list[StuckLease]
    settled: dict[str, list[float]]
    task_limits: dict[str, str]


class Workers(Pooled):
    def roster(self) -> Roster:
        now, flat, owners = self.run(ReadWorkers(limit=_LONGEST_HELD))
        records = {text_of(name): json.loads(record) for name, record in sorted(pairs(flat))}
        for record in records.values():
            record["silent_for"] = (now - record["seen"]) / 1000
            record["mute_for"] = (record["seen"] - record.get("spoke_at", record["seen"])) / 1000
        leased = {text_of(owner): count for owner, count, _ in owners}
        held = [
            _lease(row, text_of(owner), records.get(text_of(owner), {}))
            for owner, _, rows in owners
            for row in rows
        ]
        held.sort(key=lambda lease: -lease.age)
        roster = Roster([], held[:_LONGEST_HELD], [], {}, {})
        for name, record in records.items():
            stuck = _stuck(name, record, held) if name in leased else []
            roster.stuck.extend(stuck)
            if "replica" in record:
                roster.workers.append(_worker(name, record, leased.get(name, 0), len(stuck)))
            roster.task_limits.update(record.get("task_limits", {}))
            for outcome, ages in record.get("settled", {}).items():
                since = record["silent_for"] + record["mute_for"]
                roster.settled.setdefault(outcome, []).extend(age + since for age in ages)
        roster.stuck.sort(key=lambda lease: -lease.quiet_for)
        return roster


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
    since, mute_for = record["silent_for"], record["mute_for"]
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


def _lease(pending: Sequence[Any], owner: str, record: Mapping[str, Any]) -> HeldLease:
    entry, idle = pending[0].decode(), pending[2]
    # Renewal resets the idle time, so a worker publishes the ages of its oldest leases.
    message_id, age = dict(record.get("oldest", {})).get(entry, (entry, None))
    return HeldLease(message_id, owner, idle / 1000 if age is None else age + record["silent_for"])
