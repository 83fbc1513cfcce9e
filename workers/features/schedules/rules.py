"""When a schedule ticks. Times are milliseconds since the epoch."""

import difflib
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import TypeAlias
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from workers.core.text import plain
from workers.core.units import Duration, to_millis, to_seconds

_SHORTEST_PERIOD = 10
_LONGEST_TEXT = 500
_REMEMBERED = 4096
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}

_MILLIS_IN = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}


@dataclass(frozen=True)
class Every:
    """Counted from the epoch, so that replicas agree on the ticks whenever each one started."""

    period: int

    def after(self, moment: int) -> int:
        return (moment // self.period + 1) * self.period

    def __str__(self) -> str:
        """Exact, since this text also tells one rule from another."""
        unit, size = next(each for each in _MILLIS_IN.items() if self.period % each[1] == 0)
        return f"every {self.period // size}{unit}"


@dataclass(frozen=True)
class Cron:
    expression: str
    zone: ZoneInfo

    def after(self, moment: int) -> int:
        return _second_after(self, moment // 1000) * 1000

    def __str__(self) -> str:
        return f"{self.expression} {self.zone.key}"


Rule: TypeAlias = Every | Cron


@lru_cache(maxsize=_REMEMBERED)  # schedules that fall due together mostly share their rules
def _second_after(rule: Cron, second: int) -> int:
    for tick in CronSim(rule.expression, datetime.fromtimestamp(second, rule.zone)):
        # In an hour that the clocks repeat, a fixed time is given as its first, past occurrence.
        if tick.timestamp() > second:
            return int(tick.timestamp())
    raise ValueError("no date matches it")


def to_rule(cron: str | None, every: Duration | None, tz: str) -> Rule:
    if cron is not None and every is None:
        return _to_cron(cron, _to_zone(tz))
    if cron is not None or every is None:
        raise ValueError("give one of cron= and every=")
    if tz != "UTC":
        raise ValueError("every= knows no time zone: for a local time of day, use cron=")
    period = to_millis(to_seconds(every))
    if period < _SHORTEST_PERIOD:
        raise ValueError(f"every= must be at least {_SHORTEST_PERIOD}ms")
    return Every(period)


@lru_cache(maxsize=_REMEMBERED)
def read_rule(text: str) -> Rule:
    """The rule that is written so. It may name a zone that this host does not have."""
    rest, _, last = text.rpartition(" ")
    try:
        if rest == "every":
            return to_rule(None, last, "UTC")
        CronSim(rest, datetime.min)  # which checks it
        return Cron(rest, ZoneInfo(last))
    except (KeyError, OSError):
        cause = f"this host has no time zone {last!r:.80}"
    except (CronSimError, ValueError):
        cause = f"{text!r:.80} is no cron rule with its zone, and no period"
    raise ValueError(f"its rule cannot be read: {cause}")


def _to_cron(text: str, zone: ZoneInfo) -> Cron:
    expression = " ".join(plain(text).lower().split())
    rule = Cron(_NICKNAMES.get(expression, expression), zone)
    try:
        if len(expression) > _LONGEST_TEXT:
            raise CronSimError(f"over {_LONGEST_TEXT} characters")
        rule.after(0)
    except (CronSimError, ValueError) as error:
        raise ValueError(
            f"{text!r:.80} is not a cron rule ({str(error).lower()}): "
            "write minute, hour, day, month and weekday, such as '30 2 * * mon-fri'"
        ) from None
    return rule


def _to_zone(name: str) -> ZoneInfo:
    text = plain(name).strip()[:_LONGEST_TEXT]
    try:
        return ZoneInfo(text)
    except (KeyError, ValueError, OSError):
        known = {key.lower(): key for key in available_timezones()}
    if text.lower() in known:
        return ZoneInfo(known[text.lower()])
    (nearest,) = difflib.get_close_matches(text.lower(), known, n=1, cutoff=0.5) or ["europe/rome"]
    raise ValueError(f"{name!r:.80} is not a time zone: write a name such as {known[nearest]!r}")
