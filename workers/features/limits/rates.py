"""A rate limit, as rate.lua takes it."""

from typing import Annotated, NamedTuple

from pydantic import PlainValidator

from workers.core.settings import LARGEST_COUNT
from workers.core.units import Rate, to_rate

RateSetting = Annotated[Rate, PlainValidator(to_rate)]


class Reservation(NamedTuple):
    """How many seconds from now the starts that a poll reserves may lie.

    It first reserves so many `spare` ones, for messages that the worker already has.
    """

    earliest: float = 0
    latest: float = 0
    spare: int = 0


def start_slack(rate: Rate) -> float:
    """How late a counted start may come. The rate's interval is that much longer."""
    return max(0.0005, min(rate.seconds / 20, 0.05))


def window(rate: Rate, slack: float) -> dict[str, float]:
    return {"starts": min(rate.starts, LARGEST_COUNT), "interval": (rate.seconds + slack) * 1000}
