"""How soon to replace a child that died. Pure policy."""

from workers.core.backoff import Backoff

# One that had booted was killed by a message or from outside, and its work must go on promptly.
_AFTER_CRASH = Backoff("25ms", cap="500ms")
# One that cannot boot may be waiting for a database, which hammering will not help.
_AFTER_FAILED_BOOT = Backoff("250ms", cap="15s")
HEALTHY_AFTER = 10.0


class RestartPolicy:
    def __init__(self) -> None:
        self._crashes = 0
        self.failed_boots = 0

    def delay(self, served_for: float | None) -> float:
        """`served_for` is None if the child never became ready."""
        if served_for is None:
            self.failed_boots += 1
            return _AFTER_FAILED_BOOT(self.failed_boots)
        self.failed_boots = 0
        self._crashes = 1 if served_for >= HEALTHY_AFTER else self._crashes + 1
        return _AFTER_CRASH(self._crashes - 1) if self._crashes > 1 else 0
