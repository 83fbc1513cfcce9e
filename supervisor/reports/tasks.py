"""The figures for each task of a queue, as the command and the console show them."""

from collections.abc import Iterable
from typing import Any

from workers.broker.inspect.admin import Admin
from workers.core.units import format_duration
from workers.features.figures.figures import HANDLER, OTHERS, UNKNOWN, Figures
from workers.features.figures.history import History, read_history
from workers.features.task_limits.admin import TaskLimit, read_limits


class TaskReport:
    """One reading of the last `span` seconds."""

    def __init__(self, admin: Admin, span: float) -> None:
        self.history: History = read_history(admin, span)
        limits = read_limits(admin)
        rows = (
            {"task": task, **_described(_sum_of(periods.values()))}
            | {"limits": [_limit(each) for each in limits.get(task, ())]}
            for task, periods in sorted(self.history.by_task.items())
        )
        self.rows: list[dict[str, Any]] = in_order_of("failed", in_order_of("p95", rows))

    def over_time(self, task: str | None) -> dict[str, Any]:
        """The `points` of one task or of all, one for each period, and their `total`."""
        since, until, step, by_task = self.history
        chosen = [periods for name, periods in by_task.items() if task in (None, name)]
        sums = {
            start: _sum_of(periods[start] for periods in chosen if start in periods)
            for start in range(int(since), int(until) + 1, int(step))
        }
        return {
            "points": [{"at": start, **_described(each)} for start, each in sums.items()],
            "total": _described(_sum_of(sums.values())),
        }


def is_named(task: str) -> bool:
    """Whether messages have that name, and so can be searched for by it."""
    return task not in (HANDLER, UNKNOWN, OTHERS)


def in_order_of(field: str, rows: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """Names from A to Z, and numbers from the largest."""
    if field == "task":
        return sorted(rows, key=lambda row: row["task"])
    return sorted(rows, key=lambda row: -(row[field] or 0))


def _sum_of(parts: Iterable[Figures]) -> Figures:
    total = Figures()
    for each in parts:
        total.add(each)
    return total


def _described(figures: Figures) -> dict[str, Any]:
    # A success that is taken back may have been counted in the period before.
    succeeded = max(0, figures.succeeded)
    decided, p50 = succeeded + figures.failed, figures.percentile(50)
    return {
        "succeeded": succeeded,
        "failed": figures.failed,
        "timed_out": figures.timed_out,
        "crashed": figures.crashed,
        "retried": max(0, figures.retried),
        "failure_rate": figures.failed / decided if decided else None,
        "p50": _rounded(p50),
        "p95": _rounded(figures.percentile(95)),
        "max": _rounded(None if p50 is None else figures.longest),
        "total_time": _rounded(figures.seconds),
    }


def _rounded(seconds: float | None) -> float | None:
    return None if seconds is None else round(seconds, 6)


def _limit(limit: TaskLimit) -> dict[str, Any]:
    rate = None
    if limit.rate:
        interval = format_duration(limit.rate.seconds)
        rate = f"{limit.rate.starts}/{interval[1] if interval in ('1s', '1m', '1h') else interval}"
    places = f"{limit.max_running} at once" if limit.max_running else None
    terms = ", ".join(filter(None, [places, rate]))
    text = f"{limit.name}: {terms}" if limit.name else terms
    return limit._asdict() | {"rate": rate, "text": text}
