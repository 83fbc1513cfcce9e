"""How many connections a replica needs of a server."""

from collections.abc import Iterable

from workers.broker.keys import keys_of
from workers.broker.pooled import Pooled
from workers.declarations.options import FleetSettings
from workers.declarations.pools import Workload
from workers.redis.address import Address
from workers.redis.locate import locate
from workers.redis.pool import MAX_CONNECTIONS

_PER_WORKER = 2
_PER_SIDECAR = 2


def of_replica(address: Address, workloads: Iterable[Workload], settings: FleetSettings) -> int:
    workers = pooled = 0
    for workload in workloads:
        own = [each for each, _ in workload.members if locate(settings, each.queue.url) == address]
        servers = {Pooled(address, keys_of(consumer.key)).server for consumer in own}
        workers += workload.processes * len(servers)
        if any(each.limit_group for each in own):  # a job's turn reads and writes through a pool
            pooled += workload.processes * min(workload.concurrency, MAX_CONNECTIONS)
    return of_workers(workers) + pooled


def of_workers(count: int) -> int:
    """Those of a replica with this many worker processes."""
    return count and count * _PER_WORKER + _PER_SIDECAR
