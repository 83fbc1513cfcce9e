"""Wakes a worker that `max_running` has held back, as another settles its leases."""

from collections.abc import Sequence

from workers.broker.keys import keys_of
from workers.broker.scripts import Script
from workers.redis.scripts import Command


class Freed(Script[None], file="freed.lua"):
    """A place under the queue's `max_running` is free. Wake a worker, if one was held back."""


def freeing(
    key: str, limit_group: Sequence[str], *, has_limit: bool, any_ends: bool
) -> list[Command]:
    """A queue's own limit counts its leases. That of a group's first counts the others' entries."""
    keys = [key] if has_limit else []
    if any_ends and key in limit_group[1:]:
        keys.append(limit_group[0])
    return [Freed().on(keys_of(each)) for each in keys]
