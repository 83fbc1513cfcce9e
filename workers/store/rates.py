"""A rate limit, as lua/lib/rate.lua takes it."""

from typing import NamedTuple

from workers.core.units import Rate


class Reservation(NamedTuple):
    """How many seconds from now the starts that a poll reserves may lie.

    It reserves so many `spare` ones first, which claim no message.
    """

    earliest: float = 0
    latest: float = 0
    spare: int = 0


def start_slack(rate: Rate) -> float:
    """How late a counted start may come. The rate's interval is that much longer."""
    return max(0.0005, min(rate.seconds / 20, 0.05))


def described(rate: Rate | None, reservation: Reservation | None = None) -> dict[str, float] | None:
    if rate is None:
        return None
    earliest, latest, spare = reservation or Reservation()
    seconds = {"interval": rate.seconds + start_slack(rate), "earliest": earliest, "latest": latest}
    return {"starts": rate.starts, "spare": spare} | {
        name: each * 1000 for name, each in seconds.items()
    }
