"""The stored steps of messages."""

import time
from collections.abc import Callable
from typing import NamedTuple

from workers.broker.pooled import Pooled
from workers.broker.scripts import Script
from workers.core.backoff import Backoff
from workers.core.errors import RedisFullError, RedisUnavailableError
from workers.features.steps.run import MOST_STEPS, LeaseLostError

_RECONNECT = Backoff("50ms", cap="1s")


class Step(Script[list[bytes]], file="step.lua"):
    """Read a message's step or, if it has none by that name, store any `value`.

    Returns "lost" unless the worker owns that delivery, "full" past the `most` steps, and otherwise
    "ok" and any stored value.
    """

    worker: str
    id: str
    entry: str
    count: int
    name: str
    value: bytes | None
    most: int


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
        group, worker, id, entry, count = owner
        step = Step(
            worker=worker, id=id, entry=entry, count=count, name=name, value=value, most=MOST_STEPS
        )
        outcome, tries = b"lost", 0
        while not is_over():
            try:
                outcome, *stored = self.call(step.on(self.keys, group))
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
