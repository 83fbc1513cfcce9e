"""A consumer's limits on its whole queue."""

from typing import TypedDict

from pydantic import BaseModel

from workers.core.settings import Count
from workers.features.limits.rates import RateSetting, start_slack, window


class LimitOptions(TypedDict, total=False):
    max_running: int | None
    rate: str | None


class Limits(BaseModel, frozen=True):
    max_running: Count | None = None
    rate: RateSetting | None = None

    def limit_terms(self) -> dict[str, object]:
        """As hooks.lua reads them."""
        rate = self.rate and window(self.rate, start_slack(self.rate))
        return {"max_running": self.max_running, "rate": rate}
