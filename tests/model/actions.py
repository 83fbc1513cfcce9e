"""All that can happen in a scenario. A failure prints these, in a form that `play` takes."""

from dataclasses import MISSING, dataclass, field, fields
from typing import NamedTuple

# An action takes a second and every duration is in hours, so nothing falls due by accident.
HOUR = 3600
VISIBILITY_TIMEOUT, INVALID_TIMEOUT, KEEP_RESULT = 2 * HOUR, 3 * HOUR, 6 * HOUR
# Two tasks share the queue, and only the first keeps its results.
TASKS = KEPT, PLAIN = "kept", "plain"


class In(NamedTuple):
    """Stands for a datetime, so many seconds after the action that it is part of."""

    seconds: float


class Data:
    """A subclass is a dataclass that prints without its defaults."""

    def __init_subclass__(cls):
        dataclass(cls, frozen=True, repr=False)

    def __repr__(self):
        shown = [
            repr(value) if is_required else f"{each.name}={value!r}"
            for each in fields(self)
            for value in [getattr(self, each.name)]
            if (is_required := each.default is each.default_factory is MISSING)
            or (value != each.default and value != {})
        ]
        return f"{type(self).__name__}({', '.join(shown)})"


class Call(Data):
    """A message, with the options of `using`. Its one argument is its unique name."""

    name: str
    options: dict = field(default_factory=dict)
    task: str = PLAIN


class Fan(Data):
    """A join, which goes by the name of its `then`."""

    members: tuple
    then: Call
    otherwise: Call | None = None


# What producers do.


class Enqueue(Data):
    """Each `Call` or `Fan` in turn."""

    sent: tuple


class Cancel(Data):
    name: str
    running: bool = False


# What workers do.


class Claim(Data):
    """A worker polls, or `reads` the stream, and `starts` what it gets or leaves it prefetched.

    To one that `is_outdated`, every message fails validation.
    """

    worker: int
    want: int
    starts: bool = True
    reads: bool = False
    is_outdated: bool = False


class Start(Data):
    """The worker comes to its prefetched messages, late."""

    worker: int


class GiveBack(Data):
    """The worker's prefetched messages have waited too long."""

    worker: int


class Step(Data):
    """The handler replays its stored steps, and runs one more."""

    name: str


class Finish(Data):
    """The handler makes its `follow_ups`, and ends in one of the ways of `app.ENDINGS`."""

    name: str
    ending: str
    follow_ups: tuple = ()


class Deploy(Data):
    """The worker drains. Its handlers end with `ending`, or else are killed at the deadline."""

    worker: int
    ending: str | None = None


class Crash(Data):
    worker: int


class Hang(Data):
    """The handler runs past its timeout and cannot be stopped, so its worker is killed.

    If it `holds_gil`, the supervisor finds that out. Otherwise the worker publishes it first.
    """

    name: str
    holds_gil: bool = False


class CheckIn(Data):
    """The worker learns of cancels, and interrupts those handlers."""

    worker: int


class Sweep(Data):
    pass


# What operators do.


class Pause(Data):
    paused: bool


class Order(Data):
    """A `command` such as "dead retry", on these `names`, or else with `--all` and the filters."""

    command: str
    names: tuple = ()
    filters: dict = field(default_factory=dict)


class CancelJoin(Data):
    name: str


# What else happens.


class Wait(Data):
    hours: int


class Vanish(Data):
    """A plain consumer finishes a message that is in the stream. The next sweep finds out."""

    name: str
