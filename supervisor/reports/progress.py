"""Counts what a bulk order has done, so that the count is known when it stops partway."""

from collections.abc import Iterable

from workers.core.errors import ReplyLostError


def carry_out(steps: Iterable[object], verb: str) -> int:
    """Run the steps and return their number. An error gets a note that says how far they got."""
    done = 0
    try:
        for done, _ in enumerate(steps, 1):  # noqa: B007
            pass
    except BaseException as error:
        # An interrupt, too, may come between a command and its reply.
        is_unsure = isinstance(error, ReplyLostError) or not isinstance(error, Exception)
        rest = ", and up to 100 more may be" if is_unsure else ""
        error.add_note(f"Stopped partway: {done:,} were {verb}{rest}.")
        raise
    return done
