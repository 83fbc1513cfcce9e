"""How many deliveries a queue settles each second."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

from workers.broker.inspect.admin import QueueStats

_OUTCOMES = ("processed", "retried", "errored", "parked")
# Two readings with fewer settlements between them are too close together to give a rate.
_ENOUGH = 5
_LATEST = 8
# A queue has stopped once it is silent for this many of its usual intervals.
_MISSED_INTERVALS = 3
# An interval this many times as long as any since was a quiet spell, and tells nothing of now.
_QUIET_SPELL = 8
# Settlements that are closer together came as one batch.
_TOGETHER = 0.1


def rates(before: QueueStats, after: QueueStats) -> dict[str, float]:
    """Between two readings. A total that fell has expired or been flushed, and began anew."""
    seconds = after.at - before.at
    found = {}
    for outcome in _OUTCOMES:
        first, second = before.totals.get(outcome, 0), after.totals.get(outcome, 0)
        growth = second - first if second >= first else second
        found[outcome] = round(growth / seconds, 1) if seconds > 0 else 0.0
    return found


def steadied(
    measured: Mapping[str, float],
    seconds: float,
    settled: Mapping[str, Sequence[float]],
    lag: float,
) -> dict[str, float]:
    """Take a slow rate from how long ago the workers `settled` their last deliveries.

    `measured` spans `seconds`. What was settled in the last `lag` seconds may not be known yet.
    """
    found = dict(measured)
    for outcome, rate in measured.items():
        pace = _pace(settled.get(outcome, ()), lag)
        if pace and max(rate, pace) * seconds < _ENOUGH:
            found[outcome] = float(f"{pace:.2g}")
    return found


def _pace(ages: Sequence[float], lag: float) -> float | None:
    latest = _since_a_quiet_spell(sorted(ages)[:_LATEST])
    if not latest or latest[0] == latest[-1]:
        return None
    pace = sum(age < latest[-1] for age in latest) / (latest[-1] - latest[0])
    return pace if (latest[0] - lag) * pace <= _MISSED_INTERVALS else None


def _since_a_quiet_spell(ages: list[float]) -> list[float]:
    gaps = [older - newer for newer, older in pairwise(ages)]
    for at, gap in enumerate(gaps):
        # If only one has come since, those before it say what an interval was.
        usual = max(gaps[:at] or gaps[1:], default=0)
        if gap > _QUIET_SPELL * usual and (usual > _TOGETHER or not at) and gaps[1:]:
            return ages[: at + 1]
    return ages
