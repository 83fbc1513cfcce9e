"""When a job is looked at next, and how long it may run."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from workers.core.backoff import Backoff
from workers.core.units import to_seconds

_SLOWEST_RETRY_IN_INTERVALS = 8
_SLOWEST_RETRY = 30
# Three years of seconds, or a tenth of a second of nanoseconds.
_SURELY_NANOSECONDS = 10**8


@dataclass(frozen=True)
class Policy:
    """A manager's durations, in seconds."""

    check_interval: float
    unknown_grace: float
    keep_for: float
    max_duration: float | None

    def pause(self, error_streak: int, time_left: float | None = None) -> float:
        """A backend that keeps raising is asked less often, but `max_duration` is never missed."""
        pause = self.check_interval
        if error_streak:
            slowest = min(pause * _SLOWEST_RETRY_IN_INTERVALS, _SLOWEST_RETRY)
            pause = max(pause, Backoff(pause, cap=slowest)(error_streak))
        return pause if time_left is None else min(pause, time_left)


def own_max_duration(spec: object, members: Mapping[str, Any]) -> float | None:
    """The limit that a spec sets, if any. `members` are those of its JSON.

    Plain producers write `maxDuration` in nanoseconds, as text, and zero for no limit.
    """
    declared = getattr(spec, "max_duration", None)
    if not isinstance(declared, timedelta):
        wire = members.get("maxDuration")
        is_digits = isinstance(wire, str) and wire.isdecimal()
        if is_digits or (isinstance(wire, int) and wire >= _SURELY_NANOSECONDS):
            return to_seconds(f"{wire}e-9") or None
        declared = declared or members.get("max_duration") or wire
    return to_seconds(declared or 0) or None
