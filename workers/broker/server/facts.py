"""What a server says of itself and of the queues on it. Managed ones may forbid the questions."""

import re
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from typing import NamedTuple

from workers.broker.keys import FORMAT, keys_of
from workers.broker.scripts import Script
from workers.broker.server import acl, budget, eviction
from workers.broker.server.hosts import Host, host_of
from workers.core.errors import ConfigurationError, WorkqueueError
from workers.redis import replication
from workers.redis.address import Address, Node
from workers.redis.connection import Connection

OLDEST_VERSION = (6, 2)
_SIBLING = re.compile(rf"(?s)(.*:{FORMAT}:)(?:backlog|delayed|dead|joins|paused)")
_NUMBER = re.compile(r"\d+")


class Facts(NamedTuple):
    """None stands for what the server would not tell."""

    product: str
    version: str | None
    eviction_policy: str | None
    max_memory: int | None
    used_memory: int | None
    append_only: bool | None
    max_clients: int | None
    clients: int | None
    host: Host | None = None


class TryScripts(Script[int], file="try_scripts.lua"):
    """Read the time and a key that is not declared, as all scripts do and some servers forbid."""


def read_facts(connection: Connection, key: str = "") -> Facts:
    """Asks INFO alone, which managed servers allow where they forbid CONFIG."""
    info = eviction.read_info(connection, key)
    number = partial(eviction.number_in, info)
    return Facts(
        product="Valkey" if "valkey_version" in info else "Redis",
        version=info.get("valkey_version") or info.get("redis_version"),
        eviction_policy=info.get("maxmemory_policy"),
        max_memory=number("maxmemory"),
        used_memory=number("used_memory"),
        append_only=info["aof_enabled"] == "1" if "aof_enabled" in info else None,
        max_clients=number("maxclients"),
        clients=number("connected_clients"),
        host=host_of(connection.address, info),
    )


def try_scripts(connection: Connection, key: str) -> None:
    """Raises if the server cannot run the queue's scripts."""
    connection.call(TryScripts().on(keys_of(key)))


def is_active_active(connection: Connection) -> bool:
    return "crdt_config_version" in eviction.read_info(connection, "", "crdt")


def check_at_boot(connection: Connection, key: str = "", replica_connections: int = 0) -> list[str]:
    """Refuse a server that cannot serve the queue, and return warnings about one that will do.

    Every worker words a warning alike, so that the replica logs it once.
    """
    facts = read_facts(connection, key)
    if fault := version_fault(facts):
        raise ConfigurationError(f"the server at {connection.address} is {fault}")
    risks = [_connection_risk(facts, replica_connections)]
    if risk := eviction_risk(facts, is_allowed=connection.address.allows_eviction):
        if risk.is_fatal:
            raise ConfigurationError(eviction.describe(connection, risk))
        risks.append(f"{risk.found}: {risk.fix}")
    if key and (lacking := acl.find_lacking(connection, keys_of(key))) and lacking.essential:
        raise ConfigurationError(
            f"Redis at {connection.address} does not allow this user commands that workers "
            f"need: add {' '.join(lacking.essential)} to the user's ACL"
        )
    if key:
        try_scripts(connection, key)
        eviction.mark(connection, key, facts.eviction_policy, facts.max_memory)
    return [f"Redis at {connection.address}: {risk}" for risk in risks if risk]


def _connection_risk(facts: Facts, per_replica: int) -> str | None:
    """In a deploy, a second replica connects beside this one, which may be half connected now."""
    if not (per_replica and facts.max_clients):
        return None
    if not budget.is_tight(max(facts.clients or 0, per_replica) + per_replica, facts.max_clients):
        return None
    return (
        f"it allows {facts.max_clients:,} connections, and this replica needs {per_replica}, or "
        f"{2 * per_replica} during a deploy, beside those of other replicas, producers and "
        f"commands: {budget.FIX}"
    )


def version_fault(facts: Facts) -> str | None:
    version = tuple(int(part) for part in _NUMBER.findall(facts.version or ""))
    if not version or version >= OLDEST_VERSION:
        return None
    fix = f"upgrade to {'.'.join(map(str, OLDEST_VERSION))} or later"
    if facts.host is Host.AZURE_CACHE:
        fix = "the Basic, Standard and Premium tiers stop at 6.0, so move to Azure Managed Redis"
    return f"{facts.product} {facts.version}, which is too old: {fix}"


def eviction_risk(facts: Facts, *, is_allowed: bool) -> eviction.Risk | None:
    return eviction.risk_of(facts.eviction_policy, facts.max_memory, is_allowed=is_allowed)


def count_replicas(connection: Connection) -> int:
    """How many would confirm an enqueue now, up to the number that the settings ask for."""
    address = connection.address
    return int(connection.call(replication.waiting(address), address.replication_timeout))


def round_trips(connection: Connection, count: int) -> list[float]:
    seconds = []
    for _ in range(count):
        began = time.perf_counter()
        connection.call(("PING",))
        seconds.append(time.perf_counter() - began)
    return seconds


def groups_of(address: Address, key: str) -> list[str]:
    """The consumer groups of a stream, which need not exist."""
    with closing(Connection(address, "wq-command")) as connection:
        (reply,) = connection.attempt([("XINFO", "GROUPS", key)])
    if isinstance(reply, WorkqueueError):
        if "no such key" in str(reply):
            return []
        raise reply
    return [group[group.index(b"name") + 1].decode(errors="replace") for group in reply]


def find_queue_keys(address: Address) -> list[str]:
    """Every stream, and every queue that so far has only delayed messages or a pause."""
    found: set[str] = set()
    for master in _masters(address):
        with closing(Connection(address, "wq-command", node=master)) as connection:
            found.update(
                key for key in _scan(connection, "TYPE", "stream") if f":{FORMAT}:" not in key
            )
            for key in _scan(connection, "MATCH", f"*:{FORMAT}:[bdjp][aeo][acilu]*"):
                if sibling := _SIBLING.fullmatch(key):
                    found.update(_streams_with_prefix(sibling[1]))
    return sorted(found)


def _streams_with_prefix(prefix: str) -> list[str]:
    name = prefix.removesuffix(f":{FORMAT}:")
    return [key for key in (name[1:-1], name[:-1]) if key and keys_of(key).prefix == prefix]


def _masters(address: Address) -> set[Node | None]:
    if address.topology != "cluster":
        return {None}
    with closing(Connection(address, "wq-command")) as connection:
        return set(connection.masters())


def _scan(connection: Connection, *condition: str) -> Iterator[str]:
    cursor = None
    while cursor != b"0":
        cursor, keys = connection.call(("SCAN", cursor or 0, "COUNT", 2000, *condition))
        yield from (key.decode(errors="replace") for key in keys)
