"""Which function a message is for, and under which rules it runs."""

import asyncio
import inspect
import threading
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from workers.core.callables import is_async, with_optional_second
from workers.core.codec import check_size
from workers.core.settings import QueueOptions
from workers.core.task_spec import TaskSpec, opening_of, task_named_in
from workers.core.units import format_duration, to_millis
from workers.engine.context import WorkerContext
from workers.engine.delivery import Delivery
from workers.engine.loop import EventLoop


@dataclass(slots=True)
class Route:
    """`call(message, lease)` gives a decision, or an awaitable of one if `is_async`."""

    task: str | None
    is_async: bool
    options: QueueOptions
    decode: Callable[[bytes, bytes], Any]  # from the payload and its hints
    call: Callable[[Any, Delivery], Any]
    keep_for: int = 0  # the task's `keep_result`, in milliseconds


@dataclass
class Router:
    _context: WorkerContext
    _loop: EventLoop
    # Told the shortest timeout among the tasks that are running, or 0, whenever that changes.
    _publish_timeout: Callable[[float], None]

    def __post_init__(self) -> None:
        consumer = self._context.consumer
        self._timeouts: Counter[float] = Counter()
        self._timeouts_lock = threading.Lock()
        self._tasks = {name: self._route_to(task) for name, task in consumer.tasks.items()}
        self._by_opening = {
            task.opening: self._tasks[name] for name, task in consumer.tasks.items()
        }
        # On a queue of tasks this is for those that name none, and its `decode` refuses them.
        call = self._limited(consumer.handler or (lambda message: None), self._context.options)
        self.default = Route(
            None, consumer.is_async, self._context.options, consumer.queue.codec.receive, call
        )
        if consumer.handler:
            self._publish_timeout(self._context.options.timeout or 0)

    @property
    def is_mixed(self) -> bool:
        """Whether some messages run on threads and some on the event loop."""
        return len({route.is_async for route in self._tasks.values()}) > 1

    def find(self, lease: Delivery) -> Route:
        """The route for a message on a queue of tasks."""
        payload = lease.payload or b""
        route = self._by_opening.get(opening_of(payload)) or self._tasks.get(
            task_named_in(payload) or "", self.default
        )
        if route.task:
            lease.assign_task(route.task, route.options, route.keep_for)
        return route

    def _route_to(self, task: TaskSpec) -> Route:
        options = self._context.consumer.options_of(task.name, self._context.options)
        function = task.by_name

        def keep(result: object, lease: Delivery) -> None:
            # A task that asked for a retry or a rejection has no result to give.
            if lease.requested is None or lease.requested.action == "ack":
                encoded = task.result_codec.encode(result)
                if len(encoded) > options.max_payload_size:
                    check_size(encoded, options.max_payload_size, "result")
                lease.keep_result(encoded)

        def call(arguments: dict[str, Any], lease: Delivery) -> None:
            # A sync decorator may run a coroutine itself, or hand it on to us.
            result = self._loop.wait_for(function(**arguments))
            if lease.wants_result:
                keep(result, lease)

        async def acall(arguments: dict[str, Any], lease: Delivery) -> None:
            result = await function(**arguments)
            if lease.wants_result:
                keep(result, lease)

        limited = self._limited(acall if task.is_async else call, options)
        published = self._published(limited, task.is_async, options.timeout)
        keep_for = to_millis(options.keep_result or 0)
        return Route(task.name, task.is_async, options, task.decode_arguments, published, keep_for)

    def _limited(
        self, function: Callable[..., Any], options: QueueOptions
    ) -> Callable[[Any, Delivery], Any]:
        call, limit = with_optional_second(function), options.timeout
        if is_async(function):
            return (
                (lambda message, lease: within_timeout(limit, call(message, lease), lease))
                if limit
                else call
            )
        if is_async(inspect.unwrap(function)):
            return lambda message, lease: self._loop.wait_for(call(message, lease))
        return call

    def _published(
        self, call: Callable[[Any, Delivery], Any], awaits: bool, timeout: float | None
    ) -> Callable[[Any, Delivery], Any]:
        """A task that holds the GIL silences its worker, so the supervisor is told beforehand."""
        if not timeout:
            return call

        def run(message: Any, lease: Delivery) -> Any:
            with self._running_with(timeout):
                return call(message, lease)

        async def arun(message: Any, lease: Delivery) -> Any:
            with self._running_with(timeout):
                return await call(message, lease)

        return arun if awaits else run

    def _running_with(self, timeout: float) -> ExitStack:
        def count(change: int) -> None:
            with self._timeouts_lock:
                self._timeouts[timeout] += change
                self._publish_timeout(min(+self._timeouts, default=0))

        count(+1)
        stack = ExitStack()
        stack.callback(count, -1)
        return stack


async def within_timeout(
    limit: float, call: Awaitable[Any], lease: Delivery, grace: float = 0
) -> Any:
    try:
        async with asyncio.timeout(limit + grace) as timer:
            return await call
    except TimeoutError as error:
        if not timer.expired():
            raise
        text = f"the handler ran past its timeout of {format_duration(limit)}"
        lease.has_timed_out = True
        # The cancellation shows where it was stuck. Python 3.11.2 gives it as no cause.
        raise TimeoutError(text) from error.__context__
