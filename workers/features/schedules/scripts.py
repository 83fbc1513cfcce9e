"""The scripts on schedules. A `definition` is what `Definition.described` returns."""

from collections.abc import Mapping, Sequence

from workers.broker.scripts import Script
from workers.core.envelope import Terms


class ReadSchedule(Script[tuple[int, int, int, int]], file="read_schedule.lua"):
    """Confirm that a replica declares the schedule.

    Returns Redis's time, the last tick, since when it has had this `rule` or 0 for never, and
    whether Redis has its definition.
    """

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
    definition: Mapping[str, object]  # for other processes to list and run


class Tick(Script[None], file="tick.lua"):
    """Enqueue one message for the ticks from `due` to `through`, unless another replica has."""

    name: str
    rule: str
    due: int
    through: int
    keep: int
    overlap: bool
    fields: Sequence[bytes]
    terms: Terms


class TakeDue(Script[bytes], file="take_due.lua"):
    """Read the `most` stored schedules that are due first, unless another worker is firing them.

    Returns, packed, Redis's time (`now`), the earliest due time (`next`), whether the worker
    `is_firer`, and the `records`. With those comes since when the fleet has `watched` the queue,
    and since when it has been `behind` with no pause as long as a `lapse`.
    """

    worker: str
    most: int
    watching_for: int
    lapse: int


class Fire(Script[tuple[int, int | None, list[tuple[bytes, bytes]]]], file="fire.lua"):
    """Carry out a step for each stored schedule whose `rule` and `done_until` are unchanged.

    A step `rewinds` it, or moves it `through` its `due` ticks and perhaps `enqueues`. It is then
    due at `next` or, after a `problem`, at `retry_at`. Returns Redis's time, the earliest due time,
    and the name of each schedule that has a new problem, with the problem.
    """

    steps: Sequence[Mapping[str, object]]


class SetSchedule(Script[int], file="set_schedule.lua"):
    """Store a schedule, unless a replica declares it. A new `rule` ticks no sooner than `next`."""

    name: str
    rule: str
    next: int
    definition: Mapping[str, object]


class DeleteSchedule(Script[bytes], file="delete_schedule.lua"):
    """Returns "deleted", "unknown" or "declared"."""

    name: str


class PauseSchedule(Script[int], file="pause_schedule.lua"):
    """Pause a schedule or resume it, and return whether it exists. That `rule` ticks `next`.

    A caller that declares it says how long to `keep` it.
    """

    name: str
    paused: bool
    rule: str
    next: int
    keep: int | None


class RunSchedule(Script[tuple[bytes, int] | None], file="run_schedule.lua"):
    """Enqueue a schedule's message. Returns an id, and whether that is a new message's.

    A caller that declares it gives the `definition`, and says how long to `keep` it.
    """

    name: str
    id: str
    definition: Mapping[str, object] | None
    keep: int | None


class ListSchedules(Script[bytes], file="list_schedules.lua"):
    """Read those of these `names`, or else `count` stored ones.

    They come `after` a name, or from an `offset` among those with a `prefix`. Returns, packed,
    Redis's time (`now`), the `records`, and how many are `matching` the prefix.
    """

    names: Sequence[str] | None
    after: str | None
    prefix: str | None
    offset: int | None
    count: int | None
