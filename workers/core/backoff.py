"""How long to wait before trying again."""

import random
from collections.abc import Callable
from typing import TypeAlias

from workers.core.units import Duration, to_seconds

BackoffPolicy: TypeAlias = Callable[[int], Duration]


class Backoff:
    """Exponential, jittered and capped delays.

    The first failure waits `initial`, and each further one `factor` times longer, up to `cap`.
    A random share of at most `jitter` is then taken off, so that what failed together does not
    come back together.
    """

    def __init__(
        self,
        initial: Duration = "1s",
        *,
        cap: Duration = "10m",
        factor: float = 2,
        jitter: float = 0.25,
    ) -> None:
        if not (factor >= 1 and 0 <= jitter <= 1):
            raise ValueError("a back-off needs a factor of at least 1 and a jitter from 0 to 1")
        self._initial = to_seconds(initial)
        self._cap = to_seconds(cap)
        self._factor = float(factor)
        self._jitter = jitter

    def __call__(self, failures: int) -> float:
        """Seconds to wait after the given number of failures, counted from 1."""
        try:
            delay = min(self._cap, self._initial * self._factor ** (failures - 1))
        except OverflowError:
            delay = self._cap if self._initial else 0
        # Not the shared generator: an app that seeds it would make every worker jitter alike.
        return delay * (1 - self._jitter * random.SystemRandom().random())

    def __repr__(self) -> str:
        return f"Backoff({self._initial:g}, cap={self._cap:g})"


def to_backoff(policy: BackoffPolicy | Duration) -> BackoffPolicy:
    """A function is the policy itself; a duration is the first delay of an exponential one."""
    if callable(policy):
        return policy
    return Backoff(policy, cap=max(to_seconds(policy), 600))
