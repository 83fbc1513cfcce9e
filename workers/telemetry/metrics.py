"""Counts and buckets measurements in plain Python, to be published in aggregate.

The OpenTelemetry SDK costs more for each measurement than all the rest of a message's handling.
"""

import threading
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from workers.telemetry import catalogue
from workers.telemetry.catalogue import INSTRUMENTS, STARTING_AT_ZERO

# Upper bounds, in seconds, of every histogram's buckets. One more bucket holds the rest.
BOUNDS = (
    *(0.0001, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5),
    *(1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, 900.0, 3600.0),
)
_MOST_UNSORTED = 400


class Series(NamedTuple):
    """`label` is the value of the instrument's one attribute beside `queue`, if it has one."""

    name: str
    queue: str
    label: str = ""
    task: str = ""

    @property
    def attributes(self) -> dict[str, str]:
        other = INSTRUMENTS[self.name].attribute
        further = {other: self.label} if other else {}
        return {"queue": self.queue, **further, **({"task": self.task} if self.task else {})}


class Histogram(NamedTuple):
    buckets: tuple[int, ...] = (0,) * (len(BOUNDS) + 1)
    total: float = 0

    @classmethod
    def of(cls, values: list[float]) -> "Histogram":
        values = sorted(values)
        edges = [0, *(bisect_right(values, bound) for bound in BOUNDS), len(values)]
        return cls(tuple(map(int.__sub__, edges[1:], edges)), sum(values))

    def plus(self, other: "Histogram") -> "Histogram":
        buckets = tuple(map(int.__add__, self.buckets, other.buckets))
        return Histogram(buckets, self.total + other.total)


@dataclass
class Totals:
    counters: dict[Series, int] = field(default_factory=dict)
    histograms: dict[Series, Histogram] = field(default_factory=dict)

    @classmethod
    def zeros(cls, queues: Iterable[str]) -> "Totals":
        return cls(
            {
                Series(name, queue, label): 0
                for queue in queues
                for name, labels in STARTING_AT_ZERO.items()
                for label in labels
            }
        )

    def count(self, series: Series, amount: int = 1) -> None:
        self.counters[series] = self.counters.get(series, 0) + amount

    def observe(self, series: Series, histogram: Histogram) -> None:
        self.histograms[series] = self.histograms.get(series, Histogram()).plus(histogram)

    def copy(self) -> "Totals":
        return Totals(dict(self.counters), dict(self.histograms))

    def take(self) -> "Totals":
        """Move everything to a new object."""
        taken = Totals(self.counters, self.histograms)
        self.counters, self.histograms = {}, {}
        return taken

    def add(self, other: "Totals") -> None:
        for series, amount in other.counters.items():
            self.count(series, amount)
        for series, histogram in other.histograms.items():
            self.observe(series, histogram)


Gauges: TypeAlias = dict[Series, float]


class Snapshot(NamedTuple):
    """A replica's metrics at one moment. The totals are cumulative since `started_at` (epoch)."""

    totals: Totals
    gauges: Gauges
    started_at: float


class MetricBuffer:
    """One queue's measurements since they were last taken. For any thread."""

    def __init__(self, queue: str, on_count: Callable[[], None] = lambda: None) -> None:
        self._on_count = on_count
        self._queue = queue
        self._lock = threading.Lock()
        self._totals = Totals()
        self._unsorted: dict[tuple[str, str, str], list[float]] = {}

    def count(self, name: str, amount: int = 1, label: str = "", task: str = "") -> None:
        with self._lock:
            self._totals.count(Series(name, self._queue, label, task), amount)
        self._on_count()

    def observe(self, name: str, values: list[float], label: str = "") -> None:
        with self._lock:
            self._gather((name, label, ""), values)

    def observe_runs(self, outcome: str, times_by_task: Mapping[str, list[float]]) -> None:
        """Each time counts for the queue, and for its task if it has one, but is sorted once."""
        with self._lock:
            for task, times in times_by_task.items():
                self._gather((catalogue.PROCESSING, outcome, task), times)

    def take(self) -> Totals:
        with self._lock:
            for series in [*self._unsorted]:
                self._sort(*series)
            return self._totals.take()

    def _gather(self, series: tuple[str, str, str], values: list[float]) -> None:
        """Sorting values into buckets has a cost for each call, so they are gathered first."""
        gathered = self._unsorted.setdefault(series, [])
        gathered += values
        if len(gathered) > _MOST_UNSORTED:
            self._sort(*series)

    def _sort(self, name: str, label: str, task: str) -> None:
        if not (values := self._unsorted.pop((name, label, task))):
            return
        queue, totals, histogram = self._queue, self._totals, Histogram.of(values)
        totals.observe(Series(name, queue, label), histogram)
        if task:
            totals.observe(Series(catalogue.TASK_PROCESSING, queue, task=task), histogram)
            totals.count(Series(catalogue.TASK_MESSAGES, queue, label, task), len(values))
