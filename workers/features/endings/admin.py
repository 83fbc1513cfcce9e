"""What an operator can see of the calls of `on_end` that have yet to succeed."""

from typing import NamedTuple

from workers.broker.pooled import Pooled
from workers.broker.replies import text_of
from workers.broker.scripts import Script


class CountCalls(
    Script[tuple[int, int, int, int, bytes | None, bytes] | None], file="count_calls.lua"
):
    """Returns the fields of `Calls`, or nothing if there is none."""


class Calls(NamedTuple):
    """`id` and `error` are the oldest failing one's. More may fail, if that count `is_partial`."""

    pending: int = 0
    oldest_age: float = 0
    failing: int = 0
    is_partial: bool = False
    id: str | None = None
    error: str = ""


def pending_calls(queue: Pooled) -> Calls:
    if not (reply := queue.run(CountCalls())):
        return Calls()
    pending, age, failing, is_partial, first, error = reply
    first_id = text_of(first) if first else None
    return Calls(pending, age / 1000, failing, bool(is_partial), first_id, text_of(error))
