"""Whether a server has connections to spare."""

FIX = "raise maxclients or the plan, or run fewer processes with more concurrency"

_SHARE_THAT_IS_TIGHT = 0.9


def is_tight(needed: int, allowed: int) -> bool:
    return needed > allowed * _SHARE_THAT_IS_TIGHT
