"""Durations, sizes and rates, as people write them."""

import math
import re
from datetime import timedelta
from typing import NamedTuple, TypeAlias

from pydantic import TypeAdapter

Duration: TypeAlias = timedelta | float | str

_SECONDS_IN = {"ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_PART = re.compile(r"(\d+(?:\.\d+)?|\.\d+)\s*(ms|sec|min|[smhd])\s*")
# Keeps due times, in milliseconds, within the 14 digits that Redis's Lua prints exactly.
_LONGEST = timedelta(days=36500).total_seconds()
_LONGEST_TEXT = 64


def to_seconds(duration: object) -> float:
    """Read a `timedelta`, a number of seconds, or text such as `1h30m` or `PT45S`."""
    seconds = math.nan
    if isinstance(duration, timedelta):
        seconds = duration.total_seconds()
    elif isinstance(duration, int | float) and not isinstance(duration, bool):
        seconds = duration
    elif isinstance(duration, str) and len(duration) <= _LONGEST_TEXT:
        seconds = _read_duration(duration.strip().lower())
    if not 0 <= seconds <= _LONGEST:
        raise ValueError(
            f"{duration!r:.80} is not a duration from zero to 100 years: "
            "write seconds, or text such as 500ms, 45s, 2m, 1h30m or PT45S"
        )
    return float(seconds)


def _read_duration(text: str) -> float:
    if text and not _PART.sub("", text):
        return sum(float(number) * _SECONDS_IN[unit] for number, unit in _PART.findall(text))
    try:
        if text.startswith("p"):
            return TypeAdapter(timedelta).validate_python(text.upper()).total_seconds()
        return float(text)
    except ValueError:
        return math.nan


def to_millis(seconds: float) -> int:
    """Round up, so that nothing timed with the result happens early."""
    return math.ceil(round(seconds * 1000, 6))


def format_duration(seconds: float) -> str:
    """Write a duration for people, in a form that `to_seconds` reads."""
    if 0 < seconds < 1:
        return f"{round(seconds * 1000, 1):g}ms"
    if seconds < 60:
        return f"{round(seconds, 2):g}s"
    rest, text = round(seconds), ""
    for unit in "dhms":
        amount, rest = divmod(rest, int(_SECONDS_IN[unit]))
        text += f"{amount}{unit}" if amount else ""
    return text


class Rate(NamedTuple):
    """At most `starts` in any interval of `seconds`."""

    starts: int
    seconds: float


def to_rate(rate: object) -> Rate:
    """Read `100/s`, `30/m` or `5/10s`."""
    if isinstance(rate, Rate):
        return rate
    starts, _, interval = (part.strip() for part in str(rate).partition("/"))
    try:
        parsed = Rate(int(starts), to_seconds(f"1{interval}" if interval.isalpha() else interval))
    except ValueError:
        parsed = Rate(0, 0)
    if parsed.starts < 1 or parsed.seconds < 0.001:
        raise ValueError(f"{rate!r:.80} is not a rate: write it as 100/s, 30/m or 5/10s")
    return parsed
