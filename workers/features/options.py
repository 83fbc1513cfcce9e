"""Where each feature's options are registered. workers/hooks.lua does the same for its Lua."""

from collections.abc import Mapping
from typing import Any

from workers.broker.enqueue import options as message
from workers.core.callables import known
from workers.core.envelope import NO_METADATA, Metadata
from workers.core.units import Rate
from workers.features.debounce import options as debounce
from workers.features.dedup import options as dedup
from workers.features.ids import options as ids
from workers.features.limits import options as limits
from workers.features.partitions import options as partitions


class BatchOptions(message.MessageOptions, partitions.PartitionOptions, total=False):
    """The options of `enqueue` that many messages can share."""


class EnqueueOptions(
    BatchOptions, ids.IdOptions, dedup.DedupOptions, debounce.DebounceOptions, total=False
):
    """The options of `enqueue`, `prepare`, `using` and `enqueue_on_ack`.

    A bad value raises `ValueError`, and nothing is stored.
    """


# Each check runs only if one of its options is given.
_CHECKS = (
    (message.MessageOptions.__optional_keys__, message.metadata),
    (ids.IdOptions.__optional_keys__, ids.metadata),
    (dedup.DedupOptions.__optional_keys__, dedup.metadata),
    (partitions.PartitionOptions.__optional_keys__, partitions.metadata),
    (debounce.DebounceOptions.__optional_keys__, debounce.metadata),
)


def to_metadata(
    options: Mapping[str, Any], kind: type = EnqueueOptions, *, task: str | None = None
) -> Metadata:
    """Check the options of an enqueue, which may be of a `task`."""
    found = NO_METADATA
    if options:
        given = {name: value for name, value in known(options, kind).items() if value is not None}
        for names, check in _CHECKS:
            if not names.isdisjoint(given):
                found = found.plus(check(given, task))
        found = found._replace(options=given)
    return found


class FeatureOptions(limits.LimitOptions, partitions.PartitionLimitOptions, total=False):
    """The features' options of a consumer, as code writes them."""


class FeatureSettings(limits.Limits, partitions.PartitionLimits, frozen=True):
    """The same, once they are checked."""

    @property
    def rates(self) -> list[Rate]:
        """The limits under which a message must start at the time that Redis counted for it."""
        return [rate for rate in (self.rate, self.partition_rate) if rate]

    def poll_terms(self) -> dict[str, object]:
        return self.limit_terms() | self.partition_terms()
