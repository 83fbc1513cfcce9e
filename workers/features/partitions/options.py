"""A message's partition and priority, and a consumer's limits on each partition."""

from collections.abc import Mapping
from typing import Any, TypedDict

from pydantic import BaseModel

from workers.broker.enqueue.options import checked_key
from workers.core.envelope import NO_METADATA, Metadata
from workers.core.errors import ConfigurationError
from workers.core.settings import Count
from workers.core.units import Rate
from workers.features.limits import rates

PARTITION_FIELD = b"wq1.partition"
_PRIORITY_FIELD = b"wq1.priority"
_HIGHEST_PRIORITY = 100


class PartitionOptions(TypedDict, total=False):
    partition: str | None
    """A name of up to 1,024 bytes that messages share, such as a tenant.

    Partitions with ready messages take turns, one message each. All messages without a partition
    share one more turn, and no partition's limit applies to them.
    """
    priority: int | None
    """From -100 to 100, and 0 by default. The highest is delivered first.

    It is strict, so high priorities can starve low ones. Partitions take turns within a priority,
    and an ordered one competes at the priority of its head. It does not reorder retries or a batch
    that a worker has claimed. A partition at its limit holds up no other message.
    """


def metadata(given: Mapping[str, Any], task: str | None) -> Metadata:
    priority = given.get("priority", 0)
    if isinstance(priority, bool) or not (
        isinstance(priority, int) and abs(priority) <= _HIGHEST_PRIORITY
    ):
        raise ValueError("priority= takes a whole number from -100 to 100, where higher goes first")
    fields: tuple[bytes, ...] = (_PRIORITY_FIELD, b"%d" % priority) if priority else ()
    partition = checked_key("partition", given["partition"]) if "partition" in given else ""
    if partition:
        fields += (PARTITION_FIELD, partition.encode())
    return Metadata(fields, {"backlog": partition}) if fields else NO_METADATA


class PartitionLimitOptions(TypedDict, total=False):
    ordered: bool
    """Run each partition's messages one at a time, in order, across all replicas."""
    partition_max_running: int | None
    """The most leases of one partition at once, across all replicas.

    A message that waits for a retry holds none. With `ordered` it cannot be above 1.
    """
    partition_rate: str | None
    """The most starts in each partition, written like `rate`. Its margin is at least 2 ms."""


class PartitionLimits(BaseModel, frozen=True):
    ordered: bool | None = None
    partition_max_running: Count | None = None
    partition_rate: rates.RateSetting | None = None

    @property
    def partition_places(self) -> int | None:
        return 1 if self.ordered else self.partition_max_running

    def check_fit(self, key: str) -> None:
        if self.ordered and (self.partition_max_running or 1) > 1:
            raise ConfigurationError(
                f"queue {key!r}: ordered means one lease in a partition at a time, so "
                "partition_max_running cannot be above 1. Leave out one of the two."
            )

    def partition_terms(self) -> dict[str, object]:
        """As `partitions.limits` in Lua reads them."""
        rate = self.partition_rate
        if not (self.partition_places or rate):
            return {}
        window = rate and rates.window(rate, partition_slack(rate))
        limits = {"places": self.partition_places, "ordered": self.ordered, "rate": window}
        return {"partition_limits": {name: value for name, value in limits.items() if value}}


def partition_slack(rate: Rate) -> float:
    """These starts are not reserved ahead, so theirs must also cover the way to a lane."""
    return max(0.002, rates.start_slack(rate))
