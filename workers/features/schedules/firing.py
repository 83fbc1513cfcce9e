"""A worker's part in firing its queue's stored schedules. timetable.lua has Redis's side.

Redis has each one's due time, and cannot read a rule. So a worker takes those that are due, works
out their ticks, and has them fired unless they have changed meanwhile.
"""

import logging
import math
import random
from collections.abc import Collection
from typing import Any

from workers.broker.enqueue.outgoing import new_id
from workers.broker.replies import text_of
from workers.broker.scripts import Script, unpack
from workers.broker.worker_store import WorkerStore
from workers.core.clock import monotonic
from workers.core.errors import RedisUnavailableError, WorkqueueError
from workers.core.units import to_millis
from workers.features.schedules import timing
from workers.features.schedules.records import Record, task_is_gone
from workers.features.schedules.rules import read_rule
from workers.features.schedules.scripts import Fire, TakeDue

log = logging.getLogger(__name__)

_MOST_AT_ONCE = 100
# In seconds. Both are well short of the time after which a tick is missed.
_LAG_BEHIND_THE_FIRER = 0.5, 2.0
_BETWEEN_LOOKS_WHILE_AWAY = 2.0
_PAUSE_AFTER_REFUSAL = 1.0
# In milliseconds. A schedule that cannot fire is tried ever less often, within these bounds.
_SOONEST_RETRY, _LATEST_RETRY = 1000, 3_600_000


class Firing:
    """For the dispatcher's thread alone. `tasks` is None for a queue with one handler."""

    def __init__(self, store: WorkerStore, worker: str, tasks: Collection[str] | None) -> None:
        self._store = store
        self._worker = worker
        self._tasks = tasks
        self._log = logging.LoggerAdapter(log, {"queue": store.keys.stream})
        self._next: int | None = None  # the earliest due time, by Redis's clock
        self._lag = 0.0
        self._look_at = self._away_look_at = self._watching_since = math.inf
        self._is_failing = False

    @property
    def due_at(self) -> float:
        return min(self._look_at, self._away_look_at)

    def told(self, next_due: int | None) -> None:
        """By a poll, whose reading of the clock is to follow."""
        self._watching_since = min(self._watching_since, monotonic())
        if next_due is not None:
            self._next = next_due

    def read_clock(self, now: int) -> None:
        """It never puts a look off: if the clock has stepped back, that look finds out."""
        if self._next is not None and not self._is_failing:
            wait = max(0, self._next - now) / 1000 + self._lag
            self._look_at = min(self._look_at, monotonic() + wait)

    def look_away(self) -> None:
        """The worker is full or gated, and so would not hear of a new schedule."""
        self._watching_since = min(self._watching_since, monotonic())
        self._away_look_at = min(self._away_look_at, monotonic() + _BETWEEN_LOOKS_WHILE_AWAY)

    def listened(self) -> None:
        self._away_look_at = math.inf

    def look(self) -> None:
        """Fire one batch. It raises only for an outage."""
        self._look_at, self._away_look_at = monotonic() + _PAUSE_AFTER_REFUSAL, math.inf
        try:
            now = self._fire()
        except RedisUnavailableError:
            raise
        except WorkqueueError as error:
            if not self._is_failing:
                self._log.warning("schedules cannot tick, and will keep trying: %s", error)
            self._is_failing = True
            return
        if self._is_failing:
            self._log.info("schedules tick again")
        self._is_failing, self._look_at = False, math.inf
        self.read_clock(now)

    def _fire(self) -> int:
        """Returns Redis's time."""
        take = TakeDue(
            worker=self._worker,
            most=_MOST_AT_ONCE,
            watching_for=to_millis(max(0, monotonic() - self._watching_since)),
            lapse=timing.LATE_BUT_NOT_MISSED,
        )
        taken = unpack(self._run(take))
        now = taken["now"]
        self._next = taken.get("next")
        self._lag = (
            0 if taken["is_firer"] else random.SystemRandom().uniform(*_LAG_BEHIND_THE_FIRER)
        )
        if not taken["records"]:
            return int(now)
        steps = [
            {"name": table[b"name"], "rule": table.get(b"rule", b"")}  # as they are stored
            | self._step(Record.unpacked(table), now, taken["watched"], taken["behind"])
            for table in taken["records"]
        ]
        now, self._next, troubles = self._run(Fire(steps=steps))
        if troubles:
            name, problem = map(text_of, troubles[0])
            others = f" (nor can {len(troubles) - 1} more)" if len(troubles) > 1 else ""
            self._log.warning("schedule %r cannot tick%s: %s", name, others, problem)
        return int(now)

    def _step(self, record: Record, now: int, watched: int, behind: int) -> dict[str, object]:
        done_until = record.done_until
        step: dict[str, object] = {"done_until": done_until, "retry_at": _retry_at(done_until, now)}
        try:
            rule = read_rule(record.rule)
            if timing.has_stepped_back(rule, done_until, now):
                return step | {"rewinds": True, "next": rule.after(now)}
            ticks = timing.next_ticks(rule, done_until, now, watched, behind)
            if ticks.due > now:
                return step | {"next": ticks.due}
            following = rule.after(ticks.through)
        except Exception as error:  # whatever one schedule holds, it must not end the worker
            return step | {"problem": str(error)}
        step["retry_at"] = min(_retry_at(ticks.due, now), max(following, now + _SOONEST_RETRY))
        if record.task and self._tasks is not None and record.task not in self._tasks:
            return step | {"problem": task_is_gone(record.task)}
        return step | {
            "enqueues": not (ticks.are_missed and record.drops_missed),
            "id": new_id(),
            "due": ticks.due,
            "through": ticks.through,
            "next": following,
        }

    def _run(self, script: Script[Any]) -> Any:
        return self._store.connection.call(script.on(self._store.keys, self._store.group))


def _retry_at(since: int, now: int) -> int:
    return now + min(max(now - since, _SOONEST_RETRY), _LATEST_RETRY)
