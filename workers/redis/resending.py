"""Which commands may be sent again: only those that Redis is known not to have run."""

import math
from typing import Any

from workers.redis.address import Address
from workers.redis.refusals import is_deposed
from workers.redis.transport import HangUp, Refusal

# How often one call is sent again after each refusal, all of which mean that it did not run.
_RESENDS = {"NOSCRIPT": 2, "NOAUTH": 1, "DEPOSED": 1, "ASK": math.inf, "TRYAGAIN": math.inf}
_RESENDS_ON_CLUSTER = {**_RESENDS, "MOVED": 3, "CLUSTERDOWN": 1}


def resends_for(address: Address, replies: list[Any]) -> dict[str, float]:
    """How often the commands with these replies may be sent again, by what `code_of` returns."""
    resends = dict(_RESENDS_ON_CLUSTER if address.topology == "cluster" else _RESENDS)
    if not isinstance(replies[-1], Refusal):
        del resends["DEPOSED"]  # it has recovered, and later commands would have overtaken
    return resends


def code_of(reply: object) -> str:
    """The code of a refusal, unless it comes from inside a script that may have written."""
    if is_deposed(reply):
        return "DEPOSED"
    return reply.code if isinstance(reply, Refusal) and "script:" not in str(reply) else ""


def is_rejection(reply: object) -> bool:
    """Redis answers so to a request that is too large to read, and then reads no more."""
    return isinstance(reply, Refusal) and str(reply).startswith("ERR Protocol error")


def up_to_a_rejection(error: OSError, count: int) -> list[Any]:
    """All `count` replies, if a rejection came before the hang-up. What followed it did not run."""
    replies = error.replies if isinstance(error, HangUp) else []
    if not (replies and is_rejection(replies[-1])):
        return []
    unread = Refusal("TRYAGAIN the server hung up at an earlier command")
    return replies + [unread] * (count - len(replies))
