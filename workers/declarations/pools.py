"""Which queues share worker processes."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from workers.core.errors import ConfigurationError
from workers.core.modules import Origin, refuse_a_second_import
from workers.declarations.consumer import Consumer
from workers.declarations.options import FleetSettings, PoolOverrides, QueueOptions

_declared: dict[str, tuple[PoolOverrides, Origin]] = {}


class Member(NamedTuple):
    """Its options have the `processes` and `concurrency` that it really runs with."""

    consumer: Consumer
    options: QueueOptions


@dataclass(frozen=True)
class Workload:
    """What one worker runs: a `pool`, or a queue that is in none."""

    members: tuple[Member, ...]
    pool: str = ""
    strict: bool = False

    @property
    def name(self) -> str:
        return self.pool or self.keys[0]

    @property
    def keys(self) -> list[str]:
        return [member.consumer.key for member in self.members]

    @property
    def processes(self) -> int:
        return self.members[0].options.processes

    @property
    def concurrency(self) -> int:
        return self.members[0].options.concurrency

    def least(self, option: str) -> float | None:
        """For an option that governs a whole process, the strictest of its queues counts."""
        values = (getattr(member.options, option) for member in self.members)
        return min(filter(None, values), default=None)


def declare(name: str, overrides: PoolOverrides) -> None:
    origin = Origin.here()
    if name in _declared and not origin.is_reload_of(_declared[name][1]):
        refuse_a_second_import()
        raise ConfigurationError(f"there is already a pool named {name!r}: rename one")
    others = {other: each for other, (each, at) in _declared.items() if not origin.is_reload_of(at)}
    _pool_of_each_queue(others | {name: overrides})
    _declared[name] = overrides, origin


def in_force(settings: FleetSettings) -> dict[str, PoolOverrides]:
    """A pool's own table beats its options in code."""
    pools = {name: overrides for name, (overrides, _) in _declared.items()}
    for name, table in settings.pools.items():
        pools[name] = pools.get(name, table).model_copy(update=table.model_dump(exclude_none=True))
    return pools


def workloads(consumers: Iterable[Consumer], settings: FleetSettings) -> list[Workload]:
    """A pool is narrowed to those of its queues that are given."""
    pools = in_force(settings)
    pool_of, pooled = _pool_of_each_queue(pools), []
    members = [Member(consumer, consumer.options(settings)) for consumer in consumers]
    alone = [Workload((member,)) for member in members if member.consumer.key not in pool_of]
    for name, pool in pools.items():
        shared = {"processes": pool.processes or 1, "concurrency": pool.concurrency or 1}
        own = tuple(
            Member(consumer, options.model_copy(update=shared))
            for key in pool.queues or ()
            for consumer, options in members
            if consumer.key == key
        )
        pooled += [Workload(own, name, bool(pool.strict))] if own else []
    return alone + pooled


def _pool_of_each_queue(pools: dict[str, PoolOverrides]) -> dict[str, str]:
    found: dict[str, str] = {}
    for name, pool in pools.items():
        for key in pool.queues or ():
            if key in found:
                where = "twice in" if found[key] == name else f"in the pool {found[key]!r} and in"
                raise ConfigurationError(
                    f"queue {key!r} is {where} the pool {name!r}: a queue may be listed only once"
                )
            found[key] = name
    return found
