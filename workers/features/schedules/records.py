"""A schedule as it is given to Redis, as Redis keeps it, and as users see it."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from datetime import UTC, datetime
from typing import Any, NamedTuple, Self

from workers.broker.replies import text_of
from workers.core.envelope import Envelope
from workers.core.errors import WorkqueueError
from workers.features.schedules.rules import Cron, Every, Rule, read_rule
from workers.features.schedules.timing import LATE_BUT_NOT_MISSED

_UNDECLARED = "no running replica declares it"


class UnknownScheduleError(WorkqueueError, LookupError):
    """The queue has no schedule of that name."""


@dataclass(frozen=True)
class ScheduleState:
    """A schedule at one moment. Times are in UTC."""

    name: str
    """Its name in its queue."""
    rule: str
    """Such as `0 8 * * * Europe/Rome` or `every 15m`."""
    cron: str | None
    """The parts of that rule, as `set` takes them, are this, `tz` and `every`."""
    tz: str
    """The name of its zone."""
    every: float | None
    """Its period, in seconds."""
    paused: bool
    """Whether it is paused."""
    next: datetime | None
    """Its next tick, which is past if it is overdue. None if it is paused or has no usable rule."""
    last: datetime | None
    """The last tick that enqueued a message, or the time of a later `run`."""
    last_id: str | None
    """That message's id."""
    task: str | None
    """The task that it calls, or None on a queue with one handler."""
    catch_up: bool
    """As it was given."""
    overlap: bool
    """As it was given."""
    declared: bool
    """Whether code declares it, so that `set` and `delete` refuse it."""
    problem: str | None
    """Why it does not fire, such as that its task is gone."""


class Definition(NamedTuple):
    envelope: Envelope
    rule: Rule
    catch_up: bool
    overlap: bool
    task: str | None

    def described(self) -> dict[str, object]:
        """As a script is told of it. The rule goes apart."""
        options = {"catch_up": self.catch_up, "overlap": self.overlap, "task": self.task}
        return {"fields": self.envelope.fields, "terms": self.envelope.terms, **options}

    def applied_to(self, record: "Record") -> "Record":
        record = replace(record, rule=str(self.rule), task=self.task)
        return replace(record, drops_missed=not self.catch_up, skips_overlap=not self.overlap)


@dataclass(frozen=True)
class Record:
    """The fields of records.lua. Times are in milliseconds."""

    name: str
    rule: str = ""
    since: int = 0
    tick: int = 0
    task: str | None = None
    last: int | None = None
    last_id: str | None = None
    problem: str | None = None
    declared_at: int | None = None
    is_declared: bool = False  # and lately so
    is_stored: bool = False
    is_paused: bool = False
    drops_missed: bool = False
    skips_overlap: bool = False

    @classmethod
    def unpacked(cls, table: Mapping[bytes, Any]) -> Self:
        values: dict[str, Any] = {
            name.decode(): text_of(value) if isinstance(value, bytes) else value
            for name, value in table.items()
        }
        return cls(**{name: values[name] for name in _FIELDS & values.keys()})

    @property
    def exists(self) -> bool:
        return self.is_stored or self.is_declared or self.declared_at is not None

    @property
    def done_until(self) -> int:
        return max(self.since, self.tick)

    def state(self, now: int) -> ScheduleState:
        is_live = self.is_stored or self.is_declared
        rule: Rule | None = None
        try:
            rule = read_rule(self.rule)
            upcoming = _moment(self._next(rule, now))
            problem = self.problem if is_live else _UNDECLARED
        except ValueError as error:
            upcoming, problem = None, str(error)
        return ScheduleState(
            name=self.name,
            rule=self.rule,
            cron=rule.expression if isinstance(rule, Cron) else None,
            tz=rule.zone.key if isinstance(rule, Cron) else "UTC",
            every=rule.period / 1000 if isinstance(rule, Every) else None,
            paused=self.is_paused,
            next=upcoming if is_live and not self.is_paused else None,
            last=_moment(self.last) if self.last else None,
            last_id=self.last_id,
            task=self.task,
            catch_up=not self.drops_missed,
            overlap=not self.skips_overlap,
            declared=self.is_declared,
            problem=problem,
        )

    def _next(self, rule: Rule, now: int) -> int:
        due = rule.after(self.done_until if self.since else now)
        return rule.after(now) if self.drops_missed and due < now - LATE_BUT_NOT_MISSED else due


_FIELDS = {each.name for each in fields(Record)}


def task_is_gone(task: str) -> str:
    return f"its task is gone: no task is named {task!r}"


def _moment(millis: int) -> datetime:
    return datetime.fromtimestamp(millis / 1000, UTC)
