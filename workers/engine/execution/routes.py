"""Which function a message is for, and under which rules it runs."""

import asyncio
import inspect
import json
import logging
import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeAlias

from workers.core.callables import accepts, is_async
from workers.core.clock import monotonic
from workers.core.codec import check_size
from workers.core.envelope import TIME_LIMITS_FIELD, field_of
from workers.core.errors import ConfigurationError, InvalidMessageError
from workers.core.interrupts import SoftTimeoutError, call_app
from workers.core.units import format_duration, to_millis
from workers.declarations.options import QueueOptions
from workers.declarations.task_spec import TaskSpec, opening_of, task_named_in
from workers.engine.execution import callbacks
from workers.engine.shared.context import WorkerContext
from workers.engine.shared.loop import EventLoop, resolved
from workers.engine.shared.run import Run
from workers.features.claimed import is_result_needed, kept_for
from workers.features.endings.ending import CALL_FIELD, OnEnd, call_name
from workers.features.partitions.options import partition_slack

log = logging.getLogger(__name__)

Call: TypeAlias = Callable[[Any, Run], Any]


@dataclass(slots=True)
class Route:
    """`call(value, run)` gives a decision, or an awaitable of one if `is_async`."""

    task: str | None
    is_async: bool
    options: QueueOptions
    decode: Callable[[bytes, bytes], Any]  # from the payload and its hints
    call: Call
    keep_for: int = 0  # the task's `keep_result`, in milliseconds
    has_more_in_redis: bool = False  # than its entry, even if none of its fields says so
    slack: float = 0  # how long after its claim it may start, if its task's rate has counted it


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
        call = self._call_of(consumer.handler or (lambda value: None))
        self.default = Route(
            None, consumer.is_async, self._context.options, consumer.queue.codec.receive, call
        )
        self._callback_options = callbacks.options_for_callbacks(self._context.options)
        self._callbacks = {
            name.encode(): self._route_to_callback(task.overrides.get("on_end"), task)
            for name, task in consumer.tasks.items()
        }
        self._callback_of_others = self._route_to_callback(consumer.on_end, None)
        self.has_tasks = bool(self._tasks)
        others = self.default, self._callback_of_others, *self._callbacks.values()
        self.has_async = any(route.is_async for route in (*self._tasks.values(), *others))

    def find(self, run: Run) -> Route:
        """The route for a message on a queue of tasks."""
        payload, own = run.message.payload or b"", run.message.own
        if CALL_FIELD in own:
            task = field_of(run.message.fields, b"ended.task") or b""
            route = self._callbacks.get(task, self._callback_of_others)
            run.task, run.options, run.is_callback = route.task, route.options, True
            return route
        route = self._by_opening.get(opening_of(payload)) or self._tasks.get(
            task_named_in(payload) or "", self.default
        )
        if route.task:
            run.task, run.options = route.task, route.options
            run.keep_for = kept_for(own, route.keep_for) if own else route.keep_for
        if TIME_LIMITS_FIELD in own and self._context.consumer.guest:
            run.options = _with_time_limits(run.options, own[TIME_LIMITS_FIELD])
        if route.has_more_in_redis:
            run.note_more_in_redis()
            run.start_by = run.message.claim.arrived_at + route.slack if route.slack else math.inf
        return route

    def _route_to(self, task: TaskSpec) -> Route:
        options = self._context.consumer.options_of(task.name, self._context.options)

        def call(arguments: dict[str, Any], run: Run) -> None:
            _keep_if_wanted(self._awaited(task.run(arguments), run), task, run)

        async def acall(arguments: dict[str, Any], run: Run) -> None:
            _keep_if_wanted(await task.run(arguments), task, run)

        rates = options.task_limits.rates_of(task.name).values() if options.task_limits else ()
        return Route(
            task.name,
            task.is_async,
            options,
            task.decode_arguments,
            _limited(acall, options) if task.is_async else call,
            keep_for=to_millis(options.keep_result or 0),
            has_more_in_redis=bool(options.on_end or options.limits),
            # Under a rate of the whole queue, the pacer keeps it to its start.
            slack=0 if options.rate else min(map(partition_slack, rates), default=0),
        )

    def _route_to_callback(self, callback: OnEnd | None, task: TaskSpec | None) -> Route:
        name, options = call_name(task.name if task else ""), self._callback_options
        if callback is None:
            return Route(name, False, options, _no_value, callbacks.wait_for_a_newer_release)

        def call(_: object, run: Run) -> None:
            self._awaited(call_app(callback, callbacks.ending_of(run, task)), run)

        async def acall(_: object, run: Run) -> None:
            await resolved(callback(callbacks.ending_of(run, task)))

        if is_async(callback):
            return Route(name, True, options, _no_value, _limited(acall, options))
        return Route(name, False, options, _no_value, call)

    def _call_of(self, handler: Callable[..., Any]) -> Call:
        takes_lease = accepts(handler, 2)

        def call(value: object, run: Run) -> Any:
            return call_app(handler, value, run.lease) if takes_lease else call_app(handler, value)

        if is_async(handler):
            return _limited(call, self._context.options)
        if is_async(inspect.unwrap(handler)):
            return lambda value, run: self._awaited(call(value, run), run)
        return call

    def _awaited(self, answer: Any, run: Run) -> Any:
        """A sync decorator may run a coroutine itself, or hand it on to us."""
        if run.options.soft_timeout and inspect.isawaitable(answer):
            answer = within_timeout(answer, run, run.started_at - monotonic())
        return self._loop.wait_for(answer)


def _keep_if_wanted(result: object, task: TaskSpec, run: Run) -> None:
    is_needed = run.keep_for or is_result_needed(run.message.own)
    if not (is_needed or (run.options.on_end and result is not None)):
        return
    if run.requested and run.requested.action != "ack":
        return  # a task that asked for a retry or a rejection has no result to give
    try:
        encoded = task.result_codec.encode(result)
        check_size(encoded, run.options.max_payload_size, "result")
    except (InvalidMessageError, ConfigurationError):
        if is_needed:
            raise
        log.warning("the result is too large or invalid, so on_end is given None")
    else:
        run.result = encoded


def _with_time_limits(options: QueueOptions, field: bytes) -> QueueOptions:
    with suppress(ValueError, TypeError):
        given = zip(("timeout", "soft_timeout"), json.loads(field), strict=True)
        return options.model_copy(update={name: float(each) for name, each in given if each})
    return options


def _no_value(payload: bytes, hints: bytes) -> None:
    """A call's payload is only for people."""


def _limited(call: Call, options: QueueOptions) -> Call:
    if options.soft_timeout or options.timeout:
        return lambda value, run: within_timeout(call(value, run), run)
    return call


async def within_timeout(call: Awaitable[Any], run: Run, grace: float = 0) -> Any:
    """Cancel it at the run's soft timeout, which is the earlier, or else at its timeout."""
    soft = run.options.soft_timeout
    limit = soft or run.options.timeout or 0
    try:
        async with asyncio.timeout(limit + grace) as timer:
            return await call
    except TimeoutError as error:
        if not timer.expired():
            raise
        kind, option = (SoftTimeoutError, "soft_timeout") if soft else (TimeoutError, "timeout")
        run.has_timed_out = True
        # The cancellation shows where it was stuck. Python 3.11.2 gives it as no cause.
        text = f"the handler ran past its {option} of {format_duration(limit)}"
        raise kind(text) from error.__context__
