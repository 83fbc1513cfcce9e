"""The thread that fires declared schedules.

Every replica tries every tick, and Redis lets the first one through. So there is no leader to
elect or to lose, and a schedule that no replica declares simply stops.
"""

import logging
import threading
from collections.abc import Sequence

from workers.broker.enqueue.outgoing import with_id
from workers.broker.producer import Producer
from workers.core.clock import monotonic
from workers.core.errors import WorkqueueError
from workers.features.schedules import timing
from workers.features.schedules.declared import Schedule
from workers.features.schedules.scripts import AdoptRule, ReadSchedule, Tick

log = logging.getLogger(__name__)

# In milliseconds, as all times here are.
_PAUSE_AFTER_FAULT = 1000
# This host's clock may drift from Redis's, or stand still while it is suspended. Each
# reading also tells Redis that the schedule is still declared.
_LONGEST_SLEEP = 30_000


class Scheduler:
    def __init__(self, schedules: Sequence[Schedule]) -> None:
        self._tickers = [_Ticker(schedule) for schedule in schedules]
        self._stopped = threading.Event()

    def start(self) -> None:
        if self._tickers:
            threading.Thread(target=self._run, name="workqueue-schedules", daemon=True).start()

    def stop(self) -> None:
        """Returns at once. A tick on its way is atomic, so there is nothing to wait for."""
        self._stopped.set()

    def _run(self) -> None:
        wake_at = dict.fromkeys(self._tickers, monotonic())
        while True:
            ticker = min(wake_at, key=wake_at.__getitem__)
            if self._stopped.wait(wake_at[ticker] - monotonic()):
                return
            pause = min(ticker.tick_if_due(), _LONGEST_SLEEP)
            wake_at[ticker] = monotonic() + pause / 1000


class _Ticker:
    """One replica's view of one schedule, on Redis's clock."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        self._done_until: int | None = None
        self._watching_since: int | None = None
        self._failing = False

    def tick_if_due(self) -> int:
        """Fire the next tick if it is due, and return how long to wait. Never raises."""
        extra = {"queue": self._schedule.queue.key}
        try:
            pause = self._advance()
        except Exception as error:
            if not self._failing:
                log.warning(
                    "%s cannot tick, and will keep trying: %s",
                    self._schedule,
                    error,
                    exc_info=not isinstance(error, WorkqueueError),
                    extra=extra,
                )
            self._failing, self._watching_since = True, None
            return _PAUSE_AFTER_FAULT
        if self._failing:
            log.info("%s ticks again", self._schedule, extra=extra)
            self._failing = False
        return pause

    def _advance(self) -> int:
        name, rule = self._schedule.name, self._schedule.rule
        reading = ReadSchedule(name=name, rule=str(rule))
        now, last_tick, rule_since, is_known = self._producer.run(reading)
        # In a deploy, a replica that has another rule writes that one with each of its ticks.
        must_adopt = self._done_until is None or not (is_known and rule_since)
        # A peer's ticks are remembered too, or they would come again if Redis lost them.
        done_until = max(self._done_until or rule_since or now, last_tick)
        if has_stepped_back := timing.has_stepped_back(rule, done_until, now):
            done_until = self._watching_since = now
        if must_adopt or has_stepped_back:
            self._adopt_rule(min(done_until, now), now, rewind=has_stepped_back)
        self._done_until = done_until
        self._watching_since = self._watching_since or now

        ticks = timing.next_ticks(rule, done_until, now, self._watching_since)
        if ticks.due > now:
            return ticks.due - now
        if self._schedule.catch_up or not ticks.are_missed:
            self._tick(ticks.due, ticks.through, now)
        self._done_until = ticks.through
        return 0

    def _adopt_rule(self, since: int, now: int, *, rewind: bool) -> None:
        schedule = self._schedule
        adopting = AdoptRule(
            name=schedule.name,
            rule=str(schedule.rule),
            since=since,
            keep=timing.remembered_for(schedule.rule, now),
            rewind=rewind,
            definition=schedule.definition.described(),
        )
        self._producer.run(adopting)

    def _tick(self, due: int, through: int, now: int) -> None:
        schedule, message = self._schedule, self._schedule.envelope
        schedule.queue.check_size(message.payload + message.hints)
        tick = Tick(
            name=schedule.name,
            rule=str(schedule.rule),
            due=due,
            through=through,
            keep=timing.remembered_for(schedule.rule, now),
            overlap=schedule.overlap,
            fields=message.fields,
            terms=with_id(message.terms),
        )
        self._producer.store(tick)

    @property
    def _producer(self) -> Producer:
        return self._schedule.queue.producer
