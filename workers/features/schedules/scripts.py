"""A schedule's record in Redis, by which the fleet fires each tick once."""

from collections.abc import Sequence

from workers.broker.scripts import Script
from workers.core.envelope import Terms


class ReadSchedule(Script[tuple[int, int, int]], file="read_schedule.lua"):
    """Returns Redis's time, the last tick, and since when it has had this `rule`, or 0 for none."""

    name: str
    rule: str


class AdoptRule(Script[None], file="adopt_rule.lua"):
    """Note `since` when it has had its `rule`, so that no earlier tick is caught up.

    With `rewind` the clock has stepped back, and ticks that now lie in the future are forgotten.
    """

    name: str
    rule: str
    since: int
    keep: int
    rewind: bool


class Tick(Script[None], file="tick.lua"):
    """Enqueue one message for the ticks from `due` to `through`, unless another replica has."""

    name: str
    rule: str
    due: int
    through: int
    keep: int
    fields: Sequence[bytes]
    terms: Terms
