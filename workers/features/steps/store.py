"""The stored steps of messages."""

import time
from collections.abc import Callable
from typing import NamedTuple

from workers.broker.pooled import Pooled
from workers.core.backoff import Backoff
from workers.core.errors import RedisFullError, RedisUnavailableError
from workers.features.steps.run import MOST_STEPS, LeaseLostError

_RECONNECT = Backoff("50ms", cap="1s")


class Owner(NamedTuple):
    """One delivery of a message, and who claims to hold it."""

    group: str
    worker: str
    id: str
    entry: str
    delivery_count: int


class StepStore(Pooled):
    def step(
        self,
        owner: Owner,
        name: str,
        value: bytes | None,
        *,
        is_over: Callable[[], bool],
        on_no_room: Callable[[], None],
    ) -> bytes | None:
        """The step's stored value. If it has none, `value` is stored.

        It is safe to repeat, so an outage or a full server is waited out until the run `is_over`.
        """
        binary, outcome, tries = () if value is None else (value,), b"lost", 0
        while not is_over():
            try:
                outcome, *stored = self.run(
                    "step", *binary, name=name, most=MOST_STEPS, **owner._asdict()
                )
                break
            except RedisFullError:
                on_no_room()
            except RedisUnavailableError:
                pass
            time.sleep(_RECONNECT(tries := tries + 1))
        if outcome == b"lost":
            raise LeaseLostError(f"the lease on {owner.id} is lost, so step {name!r} is not stored")
        if outcome == b"full":
            raise ValueError(f"a message may have {MOST_STEPS:,} steps: use a Join for more parts")
        return stored[0] if stored else None
