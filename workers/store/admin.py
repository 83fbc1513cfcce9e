"""What an operator can see of a queue, and do to it."""

import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from workers.store.address import Address
from workers.store.dead import DeadLetters, text_of
from workers.store.keys import keys_of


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


class WorkerRecord(NamedTuple):
    name: str
    replica: str
    pid: int
    concurrency: int
    leased: int
    stopping: bool
    visibility_timeout: float
    silent_for: float


class HeldLease(NamedTuple):
    id: str
    owner: str
    age: float


class Roster(NamedTuple):
    workers: list[WorkerRecord]
    longest_held: list[HeldLease]


class Admin(DeadLetters):
    def __init__(self, address: Address, key: str, group: str) -> None:
        super().__init__(address, keys_of(key))
        self.group = group

    def stats(self) -> QueueStats:
        found = json.loads(self.run("stats", group=self.group))
        totals = {outcome: int(total) for outcome, total in dict(found.pop("totals")).items()}
        return QueueStats(totals=totals, at=found.pop("now") / 1000, **found)

    def roster(self, leases: int = 5) -> Roster:
        now, flat, owners = self.run("workers", group=self.group, limit=leases)
        records = {text_of(name): json.loads(record) for name, record in _pairs(flat)}
        leased = {text_of(owner): count for owner, count, _ in owners}
        held = []
        for owner, _, rows in owners:
            record = records.get(text_of(owner), {})
            # Renewal resets the idle time, so a worker publishes the ages of its oldest leases.
            published = dict(record.get("oldest", {}))
            for entry, _, idle, _ in rows:
                message_id, age = published.get(entry.decode(), (entry.decode(), None))
                seconds = idle / 1000 if age is None else age + (now - record["seen"]) / 1000
                held.append(HeldLease(message_id, text_of(owner), seconds))
        workers = [
            WorkerRecord(
                name=name,
                replica=record["replica"],
                pid=record["pid"],
                concurrency=record["concurrency"],
                leased=leased.get(name, 0),
                stopping=record["stopping"],
                visibility_timeout=record["visibility"] / 1000,
                silent_for=(now - record["seen"]) / 1000,
            )
            for name, record in sorted(records.items())
            if "replica" in record
        ]
        return Roster(workers, sorted(held, key=lambda lease: -lease.age)[:leases])

    def flatten(self) -> int:
        """Move all that only a poll can reach into the stream, and return how many messages."""
        total, has_more = 0, True
        while has_more:
            moved, has_more = self.run("flatten", group=self.group)
            total += moved
        return total

    def advance(self, millis: int) -> int | None:
        """For tests: make what waits due that much sooner. Returns the time until the next is."""
        due_in: int | None = self.run("advance", by=millis)
        return due_in

    def set_paused(self, paused: bool) -> None:
        self.run("pause", paused=paused)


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


def _pairs(flat: list[bytes]) -> Iterator[tuple[bytes, bytes]]:
    return zip(flat[::2], flat[1::2], strict=True)
