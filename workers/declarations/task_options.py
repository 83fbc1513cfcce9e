"""The options that a task can set for itself."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias, TypedDict

from workers.core.backoff import BackoffPolicy
from workers.core.callables import known
from workers.core.errors import ConfigurationError
from workers.core.units import Duration, to_seconds
from workers.declarations.queue_spec import QueueSpec

ErrorTypes: TypeAlias = type[BaseException] | Sequence[type[BaseException]]


class TaskOptions(TypedDict, total=False):
    """The options of `TaskQueue.task`. One that is left out is the queue's. None turns it off."""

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


def to_overrides(queue: QueueSpec[Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """Check a task's options, and give them in the form of `QueueOptions`."""
    shared = known(options, TaskOptions).keys() - _ONLY_OF_TASKS.keys()
    valid = queue.overrides(**{name: options[name] for name in shared})
    overrides = {name: getattr(valid, name) for name in shared}
    for name in options.keys() - shared:
        try:
            overrides[name] = None if options[name] is None else _ONLY_OF_TASKS[name](options[name])
        except ValueError as error:
            raise ConfigurationError(f"queue {queue.key!r}: {name}: {error}") from None
    return overrides


def _to_error_types(given: object) -> tuple[Any, ...]:
    kinds = tuple(given) if isinstance(given, list | tuple | set) else (given,)
    if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in kinds):
        raise ValueError("it takes exception types, such as (ConnectionError,)")
    return kinds


_ONLY_OF_TASKS = {"keep_result": lambda keep: to_seconds(keep) or None, "retry_on": _to_error_types}
