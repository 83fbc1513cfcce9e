"""A consumer's limits on its whole queue."""

from typing import TypedDict

from pydantic import BaseModel

from workers.core.settings import Count
from workers.features.limits.rates import RateSetting, start_slack, window


class LimitOptions(TypedDict, total=False):
    max_running: int | None
    """The most leases of the queue at once, across all replicas.

    Deferred leases count, and so does what plain consumers hold. Messages that wait for a retry do
    not. A dead worker's count until they are released.
    """
    rate: str | None
    """The most starts in any interval, across all replicas: `"100/s"`, `"30/m"`, `"5/10s"`.

    Retries count. After a quiet interval the whole allowance may start at once, so for even spacing
    write `"1/10ms"`.

    Redis reserves each start up to 125 ms ahead, and the message holds a slot meanwhile. Since
    handlers start slightly late, the interval gets a margin of 5%, between 0.5 and 50 ms: `"100/s"`
    gives 95 a second. A thread that the system suspends as it enters the handler can still start
    that much closer to the next. A `ready` gate that takes over a quarter of the margin is asked
    once for each message, before the claim.
    """


class Limits(BaseModel, frozen=True):
    max_running: Count | None = None
    rate: RateSetting | None = None

    def limit_terms(self) -> dict[str, object]:
        """As hooks.lua reads them."""
        rate = self.rate and window(self.rate, start_slack(self.rate))
        return {"max_running": self.max_running, "rate": rate}
