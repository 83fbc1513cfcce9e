"""Tells a handler that hangs from one that is only long."""

from collections.abc import Iterable
from typing import NamedTuple

from workers.core.clock import monotonic
from workers.engine.shared.condition import StuckRun
from workers.engine.shared.run import Run

# A task that has come back from a quiet spell may stay quiet this many times as long.
_MARGIN = 2
# A hang may end by itself too, and must not excuse the next for ever.
_REMEMBERED_FOR = 3600.0


class _Spell(NamedTuple):
    seconds: float
    ended_at: float


class QuietRuns:
    """A run is quiet from its start, and from each step or report of progress. For the watchdog."""

    def __init__(self, warn_timeout: float) -> None:
        self._warn_timeout = warn_timeout
        self._quiet_since: dict[Run, float] = {}  # those past the `warn_timeout`
        self._usual: dict[str | None, _Spell] = {}  # by task

    def find_stuck(self, runs: Iterable[Run]) -> tuple[StuckRun, ...]:
        self._learn()
        stuck, now = [], monotonic()
        for run in runs:
            since = max(run.started_at, run.progressed_at)
            if run.phase == "running" and now - since > self._warn_timeout:
                self._quiet_since.setdefault(run, since)
                if now - since > _MARGIN * self._usual_spell(run, since):
                    stuck.append(StuckRun(run.id, run.task, run.started_at, since, run.subject))
        return tuple(stuck)

    def _learn(self) -> None:
        for run, since in self._quiet_since.copy().items():
            if run.progressed_at > since:
                self._note_spell(run, since, run.progressed_at)
            elif run.settlement is None:
                continue
            elif run.settlement.action == "ack":
                self._note_spell(run, since, run.returned_at)
            del self._quiet_since[run]

    def _note_spell(self, run: Run, began_at: float, ended_at: float) -> None:
        seconds, usual = ended_at - began_at, self._usual_spell(run, began_at)
        if _MARGIN * seconds >= usual:
            self._usual[run.task] = _Spell(max(seconds, usual), ended_at)

    def _usual_spell(self, run: Run, began_at: float) -> float:
        spell = self._usual.get(run.task)
        return spell.seconds if spell and began_at < spell.ended_at + _REMEMBERED_FOR else 0
