"""Whether a worker that ought to become empty should stop claiming for that. Pure policy."""

from collections.abc import Set

from workers.core.clock import monotonic
from workers.engine.shared.run import Run

_FIRST_PATIENCE, _MOST_PATIENCE = 1.0, 60.0


class Emptying:
    """It waits for short runs, but not for a long one, beside which the other slots go on working.

    Once the long ones have ended it tries again, with twice the patience.
    """

    def __init__(self) -> None:
        self._patience = _FIRST_PATIENCE
        self._long: Set[Run] = set()

    def should_wait_for(self, runs: Set[Run]) -> bool:
        self._long &= runs
        if not self._long:
            long_ago = monotonic() - self._patience
            self._long = {run for run in runs if run.started_at < long_ago}
            self._patience = min(self._patience * (2 if self._long else 1), _MOST_PATIENCE)
        return not self._long
