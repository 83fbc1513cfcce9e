"""The schedules that this process has declared."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Protocol

from workers.broker.producer import Producer
from workers.core.envelope import Envelope
from workers.core.modules import Origin, refuse_a_second_import
from workers.features.schedules.records import Definition
from workers.features.schedules.rules import Rule


class ScheduledQueue(Protocol):
    @property
    def key(self) -> str: ...
    @property
    def identity(self) -> object: ...
    @property
    def producer(self) -> Producer: ...
    def check_size(self, payload: bytes) -> None: ...


@dataclass(frozen=True)
class Schedule:
    queue: ScheduledQueue
    name: str
    envelope: Envelope
    rule: Rule
    catch_up: bool
    overlap: bool = True
    task: str | None = None
    origin: Origin = field(default_factory=Origin.here, compare=False)

    @property
    def definition(self) -> Definition:
        return Definition(self.envelope, self.rule, self.catch_up, self.overlap, self.task)

    def __str__(self) -> str:
        return f"schedule {self.name!r} of queue {self.queue.key!r}"


_schedules: dict[object, Schedule] = {}


def add_schedule(schedule: Schedule) -> None:
    first = _schedules.get(identity := (schedule.queue.identity, schedule.name))
    if first and not schedule.origin.is_reload_of(first.origin):
        refuse_a_second_import()
        raise ValueError("it is declared twice: give each schedule a name of its own")
    _schedules[identity] = schedule


def schedules(keys: Collection[str] | None = None) -> list[Schedule]:
    """The schedules of these queues, or of all."""
    return [each for each in _schedules.values() if keys is None or each.queue.key in keys]
