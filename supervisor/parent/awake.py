"""The supervisor's clock for judging its children. It stands still while the supervisor does.

If the whole replica is frozen, a child's silence is not its fault. A freeze can begin between any
two lines, so each reading looks for one.
"""

from collections import deque
from itertools import takewhile

from workers.core.clock import monotonic

# The loop reads the clock several times a second, so a longer gap is a pause of the process.
_LONGEST_GAP = 1.0
_PAUSES_KEPT = 1000


class AwakeClock:
    def __init__(self) -> None:
        self._read_at = monotonic()
        self._pauses = deque[tuple[float, float]](maxlen=_PAUSES_KEPT)  # the latest first

    def since(self, moment: float) -> float:
        """For how long the supervisor has run since that reading of the monotonic clock."""
        before, now = self._read_at, monotonic()
        self._read_at = now
        if now - before > _LONGEST_GAP:
            self._pauses.appendleft((before, now))
        later = takewhile(lambda pause: pause[1] > moment, self._pauses)
        return now - moment - sum(end - max(start, moment) for start, end in later)


awake = AwakeClock()
