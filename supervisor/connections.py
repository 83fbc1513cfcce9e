"""How many connections a replica needs of a server."""

from collections.abc import Iterable

from workers.declarations.consumer import Consumer
from workers.declarations.options import FleetSettings
from workers.redis.address import Address
from workers.redis.locate import locate
from workers.redis.pool import MAX_CONNECTIONS

_PER_WORKER = 2
_PER_SIDECAR = 2


def of_replica(address: Address, consumers: Iterable[Consumer], settings: FleetSettings) -> int:
    workers = pooled = 0
    for consumer in consumers:
        if locate(settings, consumer.queue.url) == address:
            options = consumer.options(settings)
            workers += options.processes
            if consumer.limit_group:  # a job's turn reads and writes its record through the pool
                pooled += options.processes * min(options.concurrency, MAX_CONNECTIONS)
    return of_workers(workers) + pooled


def of_workers(count: int) -> int:
    """Those of a replica with this many worker processes."""
    return count and count * _PER_WORKER + _PER_SIDECAR
