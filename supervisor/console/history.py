"""The recent past of the queues' figures, for the charts, in memory that does not grow."""

from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

SPANS = {"2m": 120, "15m": 900, "2h": 7200}
POINTS = 120
_BACKLOG = ("ready", "running", "delayed")

Figures = Mapping[str, float]


@dataclass(slots=True)
class _Point:
    """The mean of the readings that fell in one step of a span."""

    step: int
    after_gap: bool
    at: float = 0
    readings: int = 0
    sums: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))

    def add(self, at: float, figures: Figures) -> None:
        self.at = at
        self.readings += 1
        for name, value in figures.items():
            self.sums[name] += value

    def plotted(self) -> dict[str, Any]:
        means = {name: round(total / self.readings, 3) for name, total in self.sums.items()}
        return {"at": self.at, "after_gap": self.after_gap, **means}


class History:
    """Keeps each queue under its key, and their sum under None."""

    def __init__(self) -> None:
        self._points: dict[str | None, dict[str, deque[_Point]]] = {}
        self._interrupted = False

    def record(self, at: float, queues: Mapping[str, Figures]) -> None:
        total: defaultdict[str, float] = defaultdict(float)
        for figures in queues.values():
            for name, value in figures.items():
                total[name] += value
        found_late = (figures for key, figures in queues.items() if key not in self._points)
        if any(figures.get(name) for figures in found_late for name in _BACKLOG):
            self._points.pop(None, None)  # the sum's past lacks them, and would show a false rise
        readings = [(None, total), *queues.items()] if queues else []
        self._points = {
            key: self._points.get(key) or {span: deque(maxlen=POINTS) for span in SPANS}
            for key, _ in readings
        }
        for key, figures in readings:
            for span, points in self._points[key].items():
                step = int(at * POINTS / SPANS[span])
                if not points or points[-1].step != step:
                    points.append(_Point(step, self._interrupted))
                points[-1].add(at, figures)
        self._interrupted = False

    def interrupt(self) -> None:
        """Note that a reading is missing."""
        self._interrupted = True

    def points(self, key: str | None, span: str, until: float) -> list[dict[str, Any]]:
        kept = self._points.get(key, {}).get(span, ())
        return [point.plotted() for point in kept if 0 <= until - point.at <= SPANS[span]]
