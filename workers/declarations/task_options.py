"""The options that a task can set for itself."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any, TypeAlias

from workers.core.backoff import BackoffPolicy
from workers.core.callables import accepts, known, yields
from workers.core.envelope import Metadata
from workers.core.errors import ConfigurationError
from workers.core.units import Duration, to_seconds
from workers.declarations.queue_spec import QueueSpec
from workers.features.endings.ending import REPORTED, OnEnd
from workers.features.options import to_metadata
from workers.features.results.options import keeping
from workers.features.task_limits.options import TaskLimitOptions, limits_in, own_lane

ErrorTypes: TypeAlias = type[BaseException] | Sequence[type[BaseException]]


class TaskOptions(TaskLimitOptions, total=False):
    """The options of `TaskQueue.task`. One that is left out is the queue's, and None turns it off.

    Its limits add to the queue's.
    """

    max_attempts: int | None
    """After so many failures the message is parked. By default it is retried for ever."""
    backoff: BackoffPolicy | Duration | None
    """The delay before a retry, as for a queue. With None it is the visibility timeout."""
    timeout: Duration | None
    """A limit on one run, as for a queue. For a `def` task it replaces the worker process."""
    soft_timeout: Duration | None
    """When to raise `SoftTimeoutError` in a `def` task, as for a queue."""
    keep_result: Duration | None
    """How long the final state and the result stay in Redis. By default neither does.

    A message keeps the value that it was enqueued with. If it had none, the worker's applies.
    """
    retry_on: ErrorTypes | None
    """The exception types to retry, by default all. Any other parks the message at once.

    An exception group is retried if each of its exceptions would be. Timeouts and crashes are
    retried regardless.
    """
    on_end: OnEnd | None
    """A `def` or `async def` that a worker calls with an `Ending`, whichever way a message ends.

    The call is stored with the ending, as a message that goes ahead of the queue's backlog, so it
    happens at least once. If it raises, it is retried for ever with `Backoff()`. It has the queue's
    lifespan and `timeout`, but not its `around` hooks.
    """
    priority: int | None
    """The default of that enqueue option, which `using` overrides."""
    expires: Duration | None
    """The default of that enqueue option, which `using` overrides."""


def to_overrides(queue: QueueSpec[Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """Check a task's options, and give them in the form of `QueueOptions`."""
    known(options, TaskOptions)
    shared = options.keys() - {*_ONLY_OF_TASKS, *_DEFAULTS, *TaskLimitOptions.__optional_keys__}
    valid = queue.overrides(**{name: options[name] for name in shared})
    overrides = {name: getattr(valid, name) for name in shared}
    try:
        for name in options.keys() & _ONLY_OF_TASKS.keys():
            overrides[name] = _checked(name, options[name])
        if limits := limits_in(options):
            overrides["limits"] = limits
        if defaults := {name: options[name] for name in _DEFAULTS if name in options}:
            overrides["defaults"] = _checked_defaults(defaults)
    except ValueError as error:
        raise ConfigurationError(f"queue {queue.key!r}: {error}") from None
    return overrides


def metadata_of(task: str, overrides: Mapping[str, Any], options: Mapping[str, Any]) -> Metadata:
    """For a message of a task that has these `overrides`, and is enqueued with these `options`."""
    options = {**overrides.get("defaults", {}), **options}
    metadata = to_metadata(options, task=task).plus(keeping(overrides.get("keep_result")))
    if overrides.get("on_end"):
        metadata = metadata.plus(REPORTED)
    if overrides.get("limits") and options.get("partition") is None:
        metadata = metadata.plus(own_lane(task))
    return metadata


def _checked(name: str, value: object) -> object:
    try:
        return None if value is None else _ONLY_OF_TASKS[name](value)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def _checked_defaults(defaults: Mapping[str, Any]) -> Mapping[str, Any]:
    if isinstance(defaults.get("expires"), datetime):
        raise ValueError("expires: a task takes a duration. Give a moment to using(expires=...)")
    to_metadata(defaults)
    return defaults


def _to_error_types(given: object) -> tuple[Any, ...]:
    kinds = tuple(given) if isinstance(given, list | tuple | set) else (given,)
    if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in kinds):
        raise ValueError("it takes exception types, such as (ConnectionError,)")
    return kinds


def _to_callback(given: Any) -> object:
    if not accepts(given, 1) or yields(given):
        raise ValueError("it takes a function of one argument, the Ending")
    return given


_ONLY_OF_TASKS: dict[str, Callable[[Any], object]] = {
    "keep_result": lambda keep: to_seconds(keep) or None,
    "retry_on": _to_error_types,
    "on_end": _to_callback,
}
_DEFAULTS = ("priority", "expires")
