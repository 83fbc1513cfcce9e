"""The least that a Redis user must be allowed, and what the connected user lacks of it."""

from collections.abc import Sequence
from typing import NamedTuple

from workers.broker.keys import QueueKeys
from workers.broker.scripts import Script
from workers.redis.connection import Connection

# Each command is written as a well-formed call, since Redis looks for keys among the arguments.
# Scripts do not roll back, so one that met a denied command midway could leave its step half done.
_ESSENTIAL = (
    "DEL key",
    "EVALSHA digest 0",
    "EXISTS key",
    "GET key",
    "HDEL key field",
    "HEXISTS key field",
    "HGET key field",
    "HGETALL key",
    "HINCRBY key field 1",
    "HKEYS key",
    "HLEN key",
    "HMGET key field",
    "HRANDFIELD key",
    "HSCAN key 0",
    "HSET key field value",
    "HSETNX key field value",
    "LINDEX key 0",
    "LLEN key",
    "LPOP key",
    "LRANGE key 0 0",
    "LREM key 0 value",
    "LSET key 0 value",
    "LTRIM key 0 0",
    "PERSIST key",
    "PEXPIRE key 1",
    "PTTL key",
    "RPUSH key value",
    "SCRIPT|LOAD source",
    "SET key value",
    "TIME",
    "TYPE key",
    "UNLINK key",
    "XACK key group 1",
    "XADD key * field value",
    "XCLAIM key group name 0 1",
    "XDEL key 1",
    "XGROUP|CREATE key group 0",
    "XGROUP|DELCONSUMER key group name",
    "XGROUP|SETID key group 0",
    "XINFO|CONSUMERS key group",
    "XINFO|GROUPS key",
    "XLEN key",
    "XPENDING key group",
    "XRANGE key - +",
    "XREAD STREAMS key 0",
    "XREADGROUP GROUP group name STREAMS key >",
    "XREVRANGE key + -",
    "ZADD key 0 member",
    "ZCARD key",
    "ZCOUNT key 0 0",
    "ZINCRBY key 1 member",
    "ZLEXCOUNT key - +",
    "ZRANDMEMBER key",
    "ZRANGE key 0 0",
    "ZRANGEBYLEX key - +",
    "ZRANGEBYSCORE key 0 0",
    "ZREM key member",
    "ZREMRANGEBYRANK key 0 0",
    "ZREVRANGE key 0 0",
    "ZREVRANGEBYSCORE key 0 0",
    "ZSCORE key member",
)
# For connecting, the checks at boot and the operator's commands. Workers do without them.
_OPTIONAL = (
    "CLIENT|SETNAME name",
    "CLUSTER|SLOTS",
    "INFO",
    "PING",
    "ROLE",
    "SCAN 0",
    "SELECT 0",
)


def _rule_of(call: str) -> str:
    return "+" + call.split()[0].lower()


RULES = sorted(map(_rule_of, _ESSENTIAL + _OPTIONAL))


class Denied(Script[list[int] | None], file="denied.lua"):
    """Returns the positions of the calls that the ACL would refuse, unless the server cannot say.

    In a call, the word `key` stands for one of the queue's keys.
    """

    calls: Sequence[Sequence[str]]


class Lacking(NamedTuple):
    """Rules, written as ACL SETUSER takes them."""

    essential: list[str]
    optional: list[str]


def find_lacking(connection: Connection, keys: QueueKeys) -> Lacking | None:
    """None if the server cannot say, as before Redis 7. Raises if the queue's keys are denied."""
    groups = _ESSENTIAL, _OPTIONAL
    calls = [call for group in groups for call in group]
    asking = Denied(calls=[call.replace("|", " ").split() for call in calls])
    if (positions := connection.call(asking.on(keys))) is None:
        return None
    denied = {calls[at] for at in positions}
    return Lacking(*([_rule_of(call) for call in group if call in denied] for group in groups))
