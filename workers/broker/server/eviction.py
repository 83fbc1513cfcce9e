"""Keeps messages off a server that may evict them.

`allkeys-*` can, and so can Upstash's policy. `volatile-*` takes keys that have a TTL, so there ours
get none.
"""

import logging
import re
from collections.abc import Sequence
from typing import NamedTuple

from workers.broker.keys import keys_of
from workers.broker.scripts import Script
from workers.core.clock import monotonic
from workers.core.errors import ConfigurationError, RedisUnavailableError, WorkqueueError
from workers.redis.connection import Connection
from workers.redis.scripts import Command

log = logging.getLogger(__name__)

FIX = "set maxmemory-policy to noeviction"
SETTING = "WORKQUEUE_REDIS_ALLOW_EVICTION"
# The policy can be changed at any time, and a failover may bring another.
_CHECK_PERIOD = 60.0
_INFO_LINE = re.compile(r"(?m)^(\w+):(.*?)\r?$")


class MarkEviction(Script[None], file="mark_eviction.lua"):
    """Note whether the server `evicts` keys that have a TTL. See lib/lifetimes.lua."""

    evicts: bool


class Risk(NamedTuple):
    found: str
    fix: str
    is_fatal: bool


def risk_of(policy: str | None, max_memory: int | None, *, is_allowed: bool) -> Risk | None:
    """A limit of 0 is no limit. A host that does not tell its limit still has one."""
    if not (policy and policy.startswith(("allkeys", "optimistic-volatile"))):
        return None
    when = "if a memory limit is set" if max_memory == 0 else "when memory is full"
    found = f"{when}, the eviction policy {policy} can drop whole queues"
    if is_allowed or max_memory == 0:
        return Risk(found, FIX, is_fatal=False)
    return Risk(found, f"{FIX}, or {SETTING}=true if messages may be lost", is_fatal=True)


def read_info(connection: Connection, key: str, *sections: str) -> dict[str, str]:
    """INFO from the server that holds the key, if one is given. It is empty where forbidden."""
    if key and connection.address.topology == "cluster":
        _ask(connection, "XLEN", key)  # it follows the redirect
    reply = _ask(connection, "INFO", *sections)
    text = reply.decode(errors="replace") if isinstance(reply, bytes) else ""
    return dict(_INFO_LINE.findall(text))


def number_in(info: dict[str, str], name: str) -> int | None:
    return int(info[name]) if info.get(name, "").isdecimal() else None


def mark(connection: Connection, key: str, policy: str | None, max_memory: int | None) -> None:
    """Tell the queue's scripts whether a TTL is safe. It is not if the server will not say."""
    evicts = policy != "noeviction" and max_memory != 0
    connection.call(MarkEviction(evicts=evicts).on(keys_of(key)))


class EvictionWatch:
    """Asks for one server's policy now and then, on a connection that is in use anyway."""

    def __init__(self) -> None:
        self._checked_at: float | None = None
        self._logged: str | None = None

    @property
    def is_due(self) -> bool:
        return self._checked_at is None or monotonic() - self._checked_at >= _CHECK_PERIOD

    def check(self, connection: Connection, command: Command) -> None:
        """For a producer. It stays due while it refuses, so that a fix counts at once."""
        if not self.is_due:
            return
        key = command[3 if command[0] == "EVALSHA" else 1]
        is_allowed = connection.address.allows_eviction
        if not is_allowed and (fault := _fault(connection, *_read_policy(connection, key))):
            raise ConfigurationError(fault)
        self._checked_at = monotonic()

    def report(self, connection: Connection, keys: Sequence[str]) -> None:
        """For a worker that runs. It goes on, since a message that it ends cannot be evicted."""
        if not self.is_due:
            return
        self._checked_at = monotonic()
        try:
            policy = _read_policy(connection, keys[0])
            for key in keys:
                mark(connection, key, *policy)
        except WorkqueueError:  # the next renewal reports an outage
            return
        fault = _fault(connection, *policy)
        if fault and fault != self._logged:
            log.error("%s. Until then, no worker will start", fault, extra={"queue": keys[0]})
        self._logged = fault


def describe(connection: Connection, risk: Risk) -> str:
    return f"Redis at {connection.address} is not safe for messages, since {risk.found}: {risk.fix}"


def _ask(connection: Connection, *command: str) -> object:
    (reply,) = connection.attempt([command])
    if isinstance(reply, RedisUnavailableError):
        raise reply
    return reply


def _read_policy(connection: Connection, key: str) -> tuple[str | None, int | None]:
    info = read_info(connection, key, "memory")
    return info.get("maxmemory_policy"), number_in(info, "maxmemory")


def _fault(connection: Connection, policy: str | None, max_memory: int | None) -> str | None:
    risk = risk_of(policy, max_memory, is_allowed=connection.address.allows_eviction)
    return describe(connection, risk) if risk and risk.is_fatal else None
