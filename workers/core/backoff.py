"""How long to wait before trying again."""

import random
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeAlias

from workers.core.threads import call_aside
from workers.core.tracebacks import describe, summary
from workers.core.units import Duration, to_seconds

BackoffPolicy: TypeAlias = Callable[[int], Duration]

_LONGEST_CALL = 2


class Backoff:
    """Delays before retries that grow, up to a cap.

    Args:
        initial: The delay after the first failure.
        cap: The longest delay.
        factor: How much longer each further delay is.
        jitter: The largest share that is taken off at random, so that what failed together does not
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


class _TimeLimited:
    """The app's own policy. Our threads call it too, so it runs on one that may be left behind."""

    def __init__(self, policy: BackoffPolicy) -> None:
        self._policy = policy
        self._late: Future[float] | None = None

    def __call__(self, failures: int) -> Duration:
        if self._late is None or self._late.done():
            answer = call_aside(lambda: to_seconds(self._policy(failures)), "backoff")
            if wait([answer], _LONGEST_CALL).done:
                if (error := answer.exception()) is not None:
                    raise ValueError(summary(describe(error)))
                return answer.result()
            self._late = answer
        raise TimeoutError(f"it has not returned within {_LONGEST_CALL}s")


def to_backoff(policy: BackoffPolicy | Duration) -> BackoffPolicy:
    """A function is the policy itself; a duration is the first delay of an exponential one."""
    if callable(policy):
        return policy if type(policy) in (Backoff, _TimeLimited) else _TimeLimited(policy)
    return Backoff(policy, cap=max(to_seconds(policy), 600))
