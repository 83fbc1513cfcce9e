"""A rate limit, as lua/lib/rate.lua takes it."""

from typing import NamedTuple

from workers.core.units import Rate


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


def partition_slack(rate: Rate) -> float:
    """These starts are not reserved ahead, so theirs must also cover the way to a lane."""
    return max(0.002, start_slack(rate))


def of_queue(rate: Rate, reservation: Reservation) -> dict[str, float]:
    earliest, latest, spare = reservation
    reach = {"earliest": earliest * 1000, "latest": latest * 1000, "spare": spare}
    return _window(rate, start_slack(rate)) | reach


def of_partition(rate: Rate) -> dict[str, float]:
    return _window(rate, partition_slack(rate))


def _window(rate: Rate, slack: float) -> dict[str, float]:
    return {"starts": rate.starts, "interval": (rate.seconds + slack) * 1000}
