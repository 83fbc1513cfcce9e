"""Which function a message is for, and under which rules it runs."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from workers.core.callables import is_async, with_optional_second
from workers.core.codec import check_size
from workers.core.units import format_duration, to_millis
from workers.declarations.options import QueueOptions
from workers.declarations.task_spec import TaskSpec, opening_of, task_named_in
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

    def __post_init__(self) -> None:
        consumer = self._context.consumer
        self._tasks = {name: self._route_to(task) for name, task in consumer.tasks.items()}
        self._by_opening = {
            task.opening: self._tasks[name] for name, task in consumer.tasks.items()
        }
        # On a queue of tasks this is for those that name none, and its `decode` refuses them.
        call = self._limited(consumer.handler or (lambda message: None), self._context.options)
        self.default = Route(
            None, consumer.is_async, self._context.options, consumer.queue.codec.receive, call
        )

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
        run = task.run

        def keep(result: object, lease: Delivery) -> None:
            # A task that asked for a retry or a rejection has no result to give.
            if lease.requested is None or lease.requested.action == "ack":
                encoded = task.result_codec.encode(result)
                if len(encoded) > options.max_payload_size:
                    check_size(encoded, options.max_payload_size, "result")
                lease.keep_result(encoded)

        def call(arguments: dict[str, Any], lease: Delivery) -> None:
            # A sync decorator may run a coroutine itself, or hand it on to us.
            result = self._loop.wait_for(run(arguments))
            if lease.wants_result:
                keep(result, lease)

        async def acall(arguments: dict[str, Any], lease: Delivery) -> None:
            result = await run(arguments)
            if lease.wants_result:
                keep(result, lease)

        limited = self._limited(acall if task.is_async else call, options)
        keep_for = to_millis(options.keep_result or 0)
        return Route(task.name, task.is_async, options, task.decode_arguments, limited, keep_for)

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
