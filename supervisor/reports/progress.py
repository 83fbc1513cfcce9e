"""Counts what a bulk order has done, so that the count is known when it stops partway."""

from collections import Counter
from collections.abc import Iterable

from workers.broker.inspect.listing import Outcome
from workers.core.errors import ReplyLostError


def carry_out(steps: Iterable[tuple[str, Outcome]], verb: str) -> Counter[Outcome]:
    """Run the steps and count their outcomes. An error gets a note that says how far they got."""
    counts = Counter[Outcome]()
    try:
        for _, outcome in steps:
            counts[outcome] += 1
    except BaseException as error:
        # An interrupt, too, may come between a command and its reply.
        is_unsure = isinstance(error, ReplyLostError) or not isinstance(error, Exception)
        rest = ", and up to 100 more may be" if is_unsure else ""
        error.add_note(f"Stopped partway: {counts['done']:,} were {verb}{rest}.")
        raise
    return counts
