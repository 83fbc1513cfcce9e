"""Has an enqueue wait until Redis's replicas hold what it wrote.

WAIT speaks only of its own connection's writes, so it goes in the same round trip as they do.
"""

from collections.abc import Sequence
from typing import Any

from workers.core.errors import NotReplicatedError
from workers.core.units import format_duration, to_millis
from workers.redis.address import Address
from workers.redis.refusals import explain
from workers.redis.scripts import Command

SETTING = "WORKQUEUE_REDIS_MIN_REPLICAS"


def waiting(address: Address) -> Command:
    return "WAIT", address.min_replicas, max(to_millis(address.replication_timeout), 1)


def confirmation(address: Address, commands: Sequence[Command]) -> list[Command]:
    """What to send after these commands, which is nothing unless the settings ask for it."""
    if not address.min_replicas:
        return []
    # A script that finds a duplicate may write nothing, though the original is not replicated yet.
    # From Redis 7.2, WAIT would then return at once.
    prefix = next((command[4] for command in commands if command[0] == "EVALSHA"), None)
    marks = [("SET", prefix + "replicated", "", "PX", 1)] if prefix else []
    return [*marks, waiting(address)]


def confirmed(address: Address, replies: list[Any], asked: Sequence[Command]) -> list[Any]:
    """Take the answers to a `confirmation` off the replies. If it failed, so did each command."""
    if not asked:
        return replies
    own, answers = replies[: -len(asked)], replies[-len(asked) :]
    if refusal := next((each for each in answers if isinstance(each, Exception)), None):
        cause = f"{SETTING} needs WAIT and SET, and {explain(address, refusal)}"
    elif answers[-1] < address.min_replicas:
        cause = (
            f"{answers[-1]} of the {address.min_replicas} that {SETTING} asks for had it after "
            f"{format_duration(address.replication_timeout)}. Check the replicas, or lower that"
        )
    else:
        return own
    error = NotReplicatedError(
        f"Redis at {address} took the write, but a failover may lose it, since its replicas did "
        f"not confirm it: {cause}"
    )
    return [reply if isinstance(reply, Exception) else error for reply in own]
