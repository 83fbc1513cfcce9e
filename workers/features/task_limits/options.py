"""The limits of a queue's tasks."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from pydantic import ValidationError

from workers.core.envelope import Metadata
from workers.core.errors import ConfigurationError
from workers.core.settings import explain
from workers.core.text import plain
from workers.core.units import Rate, format_duration
from workers.features.limits.options import Limits
from workers.features.limits.rates import window
from workers.features.partitions.options import partition_slack

_LANE_FIELD = b"wq1.lane"
_LONGEST_NAME = 200
_OWN = ""


class Limit:
    """A limit that all the tasks of one queue which name it share, across all replicas.

    Each queue counts for itself, so keep the tasks that call one service on one queue.

    Args:
        name: What `status` calls it, in up to 200 printable characters.
        max_running: The most of their messages that run at once.
        rate: The most starts in any interval, written as for a queue. Its margin is at least 2 ms.
    """

    def __init__(
        self, name: str, *, max_running: int | None = None, rate: str | None = None
    ) -> None:
        if not (isinstance(name, str) and 0 < len(name) <= _LONGEST_NAME and name.isprintable()):
            raise ConfigurationError(
                f"a limit's name is 1 to {_LONGEST_NAME} printable characters, such as 'stripe'"
            )
        if max_running is None and rate is None:
            raise ConfigurationError(f"limit {name!r} limits nothing: give max_running= or rate=")
        self.name = plain(name)
        """The name that it was given."""
        try:
            self._limits = _checked(max_running, rate)
        except ValueError as error:
            raise ConfigurationError(f"limit {name!r}: {error}") from None

    def __repr__(self) -> str:
        return f"<Limit {self.name}>"


class TaskLimitOptions(TypedDict, total=False):
    max_running: int | None
    """The most messages of this task that run at once, across all replicas."""
    rate: str | None
    """The most starts of this task in any interval, across all replicas, such as `"25/s"`.

    Retries count. As for a queue, the interval gets a margin of 5%, here between 2 and 50 ms.
    """
    limit: Limit | Sequence[Limit] | None
    """A `Limit` that it shares with other tasks, or several. All of its limits apply."""


def limits_in(options: Mapping[str, Any]) -> dict[str, Limits]:
    """By name, with the task's own under the empty one. Raises ValueError."""
    named = options.get("limit") or ()
    named = named if isinstance(named, list | tuple) else [named]
    if not all(isinstance(each, Limit) for each in named):
        raise ValueError("limit: it takes a Limit, such as Limit('stripe', rate='25/s')")
    own = _checked(options.get("max_running"), options.get("rate"))
    found = {each.name: each._limits for each in named}  # noqa: SLF001
    return found | ({_OWN: own} if own.max_running or own.rate else {})


def own_lane(task: str) -> Metadata:
    """With this it waits outside the stream from the start, and so is in no other task's way."""
    return Metadata((_LANE_FIELD, task.encode()), {"backlog": "", "lane": task})


def described(key: str) -> str:
    kind, _, name = key.partition(":")
    return f"the limit of the task {name}" if kind == "task" else f"the limit {name}"


class TaskLimits:
    """Those of one queue, by task. A limit's key is `task:NAME` or `limit:NAME`."""

    def __init__(self, by_task: Mapping[str, Mapping[str, Limits]]) -> None:
        self._by_task = {
            task: {f"limit:{name}" if name else f"task:{task}": each for name, each in own.items()}
            for task, own in by_task.items()
        }
        known: dict[str, Limits] = {}
        for task, own in self._by_task.items():
            for key, limits in own.items():
                if known.setdefault(key, limits) != limits:
                    raise ConfigurationError(
                        f"task {task!r} gives {described(key)} other values than an earlier task: "
                        "make one Limit, and name it in both"
                    )
        self.rates = [each.rate for each in known.values() if each.rate]
        self.settings = {key: _as_written(each) for key, each in known.items()}
        self.terms = {
            task: [_terms(key, each) for key, each in own.items()]
            for task, own in self._by_task.items()
        }

    def rates_of(self, task: str | None) -> dict[str, Rate]:
        return {key: e.rate for key, e in self._by_task.get(task or "", {}).items() if e.rate}


def _checked(max_running: object, rate: object) -> Limits:
    try:
        return Limits.model_validate({"max_running": max_running, "rate": rate})
    except ValidationError as error:
        raise ValueError(explain(error, {})) from None


def _as_written(limits: Limits) -> str:
    rate = limits.rate and f"{limits.rate.starts}/{format_duration(limits.rate.seconds)}"
    given = {"max_running": limits.max_running, "rate": rate}
    return ", ".join(f"{name}={value}" for name, value in given.items() if value)


def _terms(key: str, limits: Limits) -> dict[str, object]:
    """As accounts.lua reads them. Operators are shown `per`, which has no margin."""
    rate = limits.rate and window(limits.rate, partition_slack(limits.rate))
    per = limits.rate and limits.rate.seconds
    return {"key": key, "places": limits.max_running, "rate": rate, "per": per}
