"""What runs a queue's messages: one handler, or many tasks."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from workers.core.callables import accepts, is_async, yields
from workers.core.errors import ConfigurationError
from workers.core.modules import Origin
from workers.declarations.options import FleetSettings, QueueOptions, QueueOverrides, check_timeouts
from workers.declarations.queue_spec import QueueSpec
from workers.declarations.task_spec import TaskSpec
from workers.features.endings.ending import OnEnd
from workers.features.task_limits.options import TaskLimits


@dataclass(frozen=True)
class Guest:
    """Another framework runs the queue's tasks, and its rules apply.

    It has its own integrations and spans, so ours are left out. Any message may bring time limits
    of its own, and `recycle_after_messages` is exact.
    """

    poll_terms: Mapping[str, object]
    soft_timeout_error: type[BaseException]


@dataclass(frozen=True)
class Consumer:
    """It has either a `handler` or `tasks`."""

    queue: QueueSpec[Any]
    handler: Callable[..., Any] | None
    overrides: QueueOverrides
    ready: Callable[..., Any] | None = None
    lifespan: Callable[[], Any] | None = None
    around: Sequence[Callable[..., Any]] = ()
    tasks: Mapping[str, TaskSpec] = field(default_factory=dict)
    # The keys, in order, of queues that one piece of work passes through under one `max_running`.
    limit_group: tuple[str, ...] = ()
    on_end: OnEnd | None = None  # also for a message that names no task of this release
    guest: Guest | None = None
    origin: Origin = field(default_factory=Origin.here, compare=False)

    def __post_init__(self) -> None:
        where = f"queue {self.key!r}"
        if self.ready is not None and not (accepts(self.ready, 0) or accepts(self.ready, 1)):
            raise ConfigurationError(f"{where}: ready must be a function of () or (resources)")
        if self.lifespan is not None and not accepts(self.lifespan, 0):
            raise ConfigurationError(f"{where}: lifespan must be () -> context manager")
        if not (isinstance(self.around, Sequence) and all(accepts(h, 2) for h in self.around)):
            raise ConfigurationError(
                f"{where}: around must be a list of (message, lease) -> context manager"
            )
        if self.handler is None:
            return
        if not (accepts(self.handler, 2) or accepts(self.handler, 1)):
            raise ConfigurationError(f"{where}: a handler takes (message, lease) or (message)")
        if yields(self.handler):
            raise ConfigurationError(f"{where}: a handler must return its decision, not yield")
        self.check_hooks_fit(self.handler)

    @property
    def key(self) -> str:
        return self.queue.key

    @property
    def functions(self) -> dict[str | None, Callable[..., Any]]:
        """Each task's function by its name, or the handler under None."""
        if self.handler is not None:
            return {None: self.handler}
        return {name: task.function for name, task in self.tasks.items()}

    @property
    def is_async(self) -> bool:
        """Whether all of it runs on the event loop."""
        return all(map(is_async, self.functions.values()))

    def options(self, settings: FleetSettings) -> QueueOptions:
        options = settings.for_queue(self.key, self.overrides)
        for name, task in self.tasks.items():
            soft = task.overrides.get("soft_timeout", options.soft_timeout)
            check_timeouts(f"task {name!r}", soft, task.overrides.get("timeout", options.timeout))
        usual = bool(self.on_end)
        others = [
            name for name, t in self.tasks.items() if bool(t.overrides.get("on_end")) != usual
        ]
        if usual or others:
            reported = {"": usual} | dict.fromkeys(others, not usual)
            options = options.model_copy(update={"reported": reported})
        if self.guest:
            options = options.model_copy(update={"guest_terms": self.guest.poll_terms})
        if limits := self.task_limits():
            options = options.model_copy(update={"task_limits": limits})
        return options

    def task_limits(self, *further: TaskSpec) -> TaskLimits | None:
        """Raises if two tasks disagree about a limit."""
        tasks = (*self.tasks.values(), *further)
        own = {task.name: task.overrides["limits"] for task in tasks if "limits" in task.overrides}
        return TaskLimits(own) if own else None

    def options_of(self, task: str | None, queues: QueueOptions) -> QueueOptions:
        """A task's own options beat its queue's."""
        found = self.tasks.get(task or "")
        return queues.model_copy(update=found.overrides) if found else queues

    def shortest_timeout(
        self, queues: QueueOptions, kind: Literal["timeout", "soft_timeout"] = "timeout"
    ) -> float | None:
        timeouts = (getattr(self.options_of(task, queues), kind) for task in self.functions)
        return min(filter(None, timeouts), default=None)

    def check_hooks_fit(self, function: Callable[..., Any]) -> None:
        for hook in () if is_async(function) else self.around:
            only_async = hasattr(hook, "__aenter__") and not hasattr(hook, "__enter__")
            if only_async or inspect.isasyncgenfunction(inspect.unwrap(hook)):
                raise ConfigurationError(
                    f"queue {self.key!r}: the async hook {getattr(hook, '__name__', hook)} cannot "
                    "be entered around a sync function. Make the hook sync, which fits both kinds."
                )
