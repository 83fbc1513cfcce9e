"""Many typed functions on one queue."""

import copy
import functools
import inspect
from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import Any, Generic, Protocol, Self, Unpack, overload

from typing_extensions import ParamSpec, TypeVar

from workers.api.client import client_of
from workers.api.handle import TaskHandle
from workers.api.prepared import Prepared
from workers.api.queue import AnyQueue, Gate, Hook, Lifespan
from workers.core.callables import known
from workers.core.envelope import Metadata
from workers.core.errors import ConfigurationError
from workers.core.interrupts import call_app
from workers.core.text import plain
from workers.core.units import Duration
from workers.declarations import registry, signatures
from workers.declarations.consumer import Consumer
from workers.declarations.options import ConsumerOptions
from workers.declarations.queue_spec import QueueSpec
from workers.declarations.task_options import ErrorTypes, TaskOptions, metadata_of, to_overrides
from workers.declarations.task_spec import TaskCodec, TaskSpec
from workers.features.endings.ending import OnEnd
from workers.features.options import EnqueueOptions

P = ParamSpec("P")
Result = TypeVar("Result")
Returned = TypeVar("Returned", default=Any)


class Task(Generic[P, Result, Returned]):
    """A function that can also be enqueued. Annotate one as `Task[[int, str], Receipt]`."""

    def __init__(self, queue: "TaskQueue", spec: TaskSpec) -> None:
        functools.update_wrapper(self, spec.function, updated=())
        self.name = spec.name
        """What messages call it."""
        self._queue = queue
        self._spec = spec
        self._options: Mapping[str, Any] = {}
        self._metadata = self._metadata_for({})

    def __repr__(self) -> str:
        return f"<Task {self.name} of {self._queue.key}>"

    def __reduce__(self) -> str:
        """Pickle it by name, as the function that it stands for would be."""
        return self._spec.function.__qualname__

    def __copy__(self) -> Self:
        task = object.__new__(type(self))
        vars(task).update(vars(self))
        return task

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Returned:
        """Run the function here and now, with no Redis, validation or retries."""
        returned: Returned = call_app(self._spec.function, *args, **kwargs)
        return returned

    def using(self, **options: Unpack[EnqueueOptions]) -> Self:
        """The same task, enqueued with these options.

        Args:
            **options: The enqueue options: `id`, `delay`, `at`, `expires`, `headers`, `partition`,
                `priority`, `dedup`, `dedup_for`, `debounce` and `debounce_max`.
        """
        task = copy.copy(self)
        task._options = {**self._options, **options}  # noqa: SLF001
        task._metadata = self._metadata_for(task._options)  # noqa: SLF001
        return task

    def prepare(self, /, *args: P.args, **kwargs: P.kwargs) -> Prepared:
        """Check a call now, for a schedule, a follow-up, a join or `enqueue_all`."""
        message = self._spec.message(args, kwargs)
        return Prepared(self._queue, client_of(self._queue).envelope(message, self._metadata))

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> TaskHandle[Result]:
        """Store a call with the function's own arguments, and return its handle.

        Options go to `using`. A duplicate's handle is that of the first message.

        Raises:
            InvalidMessageError: An argument is wrong, or would not arrive unchanged.
            RedisUnavailableError: Redis cannot be reached. Nothing was stored, unless this is a
                `ReplyLostError`.
            RedisFullError: Redis is at `maxmemory`.
        """
        message = self._spec.message(args, kwargs)
        return self.handle(client_of(self._queue).enqueue(message, self._metadata))

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> TaskHandle[Result]:
        """The same as `enqueue`, for async code."""
        message = self._spec.message(args, kwargs)
        return self.handle(await client_of(self._queue).aenqueue(message, self._metadata))

    def handle(self, id: str) -> TaskHandle[Result]:
        """A handle for a message of this task, in any process."""
        return TaskHandle(client_of(self._queue), self._spec, plain(id))

    def _metadata_for(self, options: Mapping[str, Any]) -> Metadata:
        return metadata_of(self.name, self._spec.overrides, options)


class TaskDecorator(Protocol):
    @overload
    def __call__(
        self, function: Callable[P, Coroutine[Any, Any, Result]], /
    ) -> Task[P, Result, Coroutine[Any, Any, Result]]: ...
    @overload
    def __call__(self, function: Callable[P, Result], /) -> Task[P, Result, Result]: ...


class TaskQueue(AnyQueue[Any]):
    """One queue, and one set of workers, for any number of tasks.

    Args:
        key: The name of the queue's stream.
        group: The consumer group, in the place of the setting.
        url: The Redis server, in the place of the setting.
        ready: A readiness gate, as for `Queue.consumer`.
        lifespan: Opens `lease.resources` in each worker, as for `Queue.consumer`.
        around: Hooks, as for `Queue.consumer`. Their `message` is a dict of the arguments.
        keep_result: The default of that task option.
        retry_on: The default of that task option.
        on_end: The default of that task option. It also hears of messages that name no task.
        **options: The consumer options, such as `processes`, `concurrency`, `timeout`, `backoff`,
            `max_attempts`, `max_running`, `rate` and `ordered`.
    """

    def __init__(
        self,
        key: str,
        *,
        group: str | None = None,
        url: str | None = None,
        ready: Gate[Any] | None = None,
        lifespan: Lifespan[Any] | None = None,
        around: Sequence[Hook[dict[str, Any], Any]] = (),
        keep_result: Duration | None = None,
        retry_on: ErrorTypes | None = None,
        on_end: OnEnd | None = None,
        **options: Unpack[ConsumerOptions],
    ) -> None:
        codec = TaskCodec()
        spec = QueueSpec(key, codec, group, url)
        overrides = spec.overrides(**{"backoff": "1s", **known(options, ConsumerOptions)})
        self._tasks = codec.tasks
        defaults = {"keep_result": keep_result, "retry_on": retry_on, "on_end": on_end}
        self._defaults = to_overrides(spec, defaults)
        self._consumer = Consumer(
            spec, None, overrides, ready, lifespan, around, codec.tasks, on_end=on_end
        )
        super().__init__(spec)
        earlier = registry.before_reload(self._consumer)
        if earlier and earlier.tasks:
            # Other modules do not run again to declare theirs.
            origin = self._consumer.origin
            for task in earlier.tasks.values():
                if not origin.is_reload_of(task.origin):
                    self._add(task)

    @overload
    def task(
        self, function: Callable[P, Coroutine[Any, Any, Result]], /
    ) -> Task[P, Result, Coroutine[Any, Any, Result]]: ...
    @overload
    def task(self, function: Callable[P, Result], /) -> Task[P, Result, Result]: ...
    @overload
    def task(
        self, /, *, name: str | None = None, **options: Unpack[TaskOptions]
    ) -> TaskDecorator: ...

    def task(
        self, function: Any = None, /, *, name: str | None = None, **options: Unpack[TaskOptions]
    ) -> Any:
        """Declare a task, as `@tasks.task` or with options.

        A function under a `functools.wraps` decorator is enqueued as it is called, so leave out an
        argument that the decorator supplies. The wrapper's source shows which those are: if it has
        none, set its `__signature__`. It gets by position what was enqueued by position. An `async
        def` under a wrapper that is a plain `def` counts as a `def`.

        Args:
            function: A `def` or an `async def`. Its annotations validate arguments and result.
            name: What messages call it, in up to 200 printable characters. It is the function's
                `__name__` by default, and unique in the queue. Set it to keep old messages running
                when you rename the function.
            **options: The task options: `max_attempts`, `backoff`, `timeout`, `soft_timeout`,
                `retry_on`, `keep_result`, `on_end`, `max_running`, `rate`, `limit`, `priority` and
                `expires`.

        Raises:
            ConfigurationError: It is a method or a generator, or has no signature. Or an argument
                cannot be JSON, has a pydantic `Field` as its default, or has a type that is
                imported only under `TYPE_CHECKING`. Or a kept result cannot be JSON.
        """
        overrides = self._defaults | to_overrides(self._client.spec, options)
        # Annotations may be text that names a class local to the caller.
        caller: Any = inspect.currentframe()
        local_names = caller.f_back.f_locals

        def declare(function: Callable[..., Any]) -> Task[..., Any]:
            if not callable(function):
                raise ConfigurationError(
                    f"{function!r:.80} is no function: for a name, write name="
                )
            signatures.see_through_asgiref(function)
            if name is None and not hasattr(function, "__name__"):
                raise ConfigurationError(f"{function!r:.80} has no __name__: give the task a name=")
            chosen = function.__name__ if name is None else name
            try:
                spec = TaskSpec(chosen, function, overrides, local_names)
            except ConfigurationError as error:
                raise ConfigurationError(f"task {chosen!r:.80}: {error}") from None
            self._add(spec)
            return Task(self, spec)

        return declare if function is None else declare(function)

    def _add(self, task: TaskSpec) -> None:
        first = self._tasks.get(task.name)
        if first and not task.origin.is_reload_of(first.origin):
            raise ConfigurationError(
                f"queue {self.key!r} already has a task named {task.name!r}, in "
                f"{first.function.__module__}: give one of them another name="
            )
        self._consumer.check_hooks_fit(task.function)
        if "limits" in task.overrides and not first:
            self._consumer.task_limits(task)
        if not self._tasks:
            registry.add_consumer(self._consumer)
        self._tasks[task.name] = task
