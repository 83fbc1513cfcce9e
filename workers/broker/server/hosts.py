"""The hosted services that differ from a server of one's own, and how each is recognised."""

from collections.abc import Mapping
from enum import Enum

from workers.redis.address import Address


class Host(Enum):
    AZURE_CACHE = "Azure Cache for Redis"  # its Basic, Standard and Premium tiers
    ELASTICACHE = "ElastiCache"
    MEMORYDB = "MemoryDB"
    UPSTASH = "Upstash"


_IN_NAMES = {
    ".redis.cache.windows.net": Host.AZURE_CACHE,
    ".memorydb.": Host.MEMORYDB,
    ".cache.amazonaws.com": Host.ELASTICACHE,
    ".upstash.io": Host.UPSTASH,
}


def host_of(address: Address, info: Mapping[str, str]) -> Host | None:
    """By the server's name or, since that may be an alias, by what INFO says."""
    for part, host in _IN_NAMES.items():
        if any(part in name for name, _ in address.nodes):
            return host
    if "upstash_version" in info:
        return Host.UPSTASH
    return Host.ELASTICACHE if info.get("os") == "Amazon ElastiCache" else None
