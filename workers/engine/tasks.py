"""Runs an async handler on an event loop."""

import asyncio
import contextvars
import inspect
import threading
from concurrent.futures import Future
from contextlib import AsyncExitStack, suppress
from typing import Any

from workers.core.units import format_duration
from workers.engine.delivery import Delivery
from workers.engine.executor import NOT_STARTED, gate_failed
from workers.engine.loop import new_event_loop
from workers.engine.runner import Runner
from workers.telemetry.logs import current_lease


class TaskRunner(Runner):
    """Each message has a task and a context of its own; each task starts its lane's next."""

    def ask_gate(self) -> Future[bool]:
        return asyncio.run_coroutine_threadsafe(self._ask_for_pump(), self._loop)

    def is_to_blame(self, overdue: Delivery) -> bool | None:
        task, running = self._tasks.get(overdue), asyncio.current_task(self._loop)
        if task is running or (task and task.cancelling()):
            return True
        # The loop is blocked, by another handler or by a task that we know nothing of.
        return False if running in self._tasks.copy().values() else None

    def _serve_within_lifespan(self) -> None:
        with asyncio.Runner(loop_factory=new_event_loop) as runner:
            self._loop = runner.get_loop()
            serving = self._loop.create_task(self._serve())
            while not serving.done():
                # These two stop the loop from any task. They also reach whoever awaits that task.
                with suppress(SystemExit, KeyboardInterrupt):
                    self._loop.run_until_complete(serving)
            serving.result()

    async def _serve(self) -> None:
        self._thread = threading.get_ident()
        self._asking = asyncio.Lock()
        self._tasks: dict[Delivery, asyncio.Task[None]] = {}  # the loop holds them only weakly
        async with AsyncExitStack() as stack:
            manager = self._lifespan()
            if hasattr(manager, "__aenter__"):
                resources = await stack.enter_async_context(manager)
            else:
                resources = stack.enter_context(manager)
            self._context = contextvars.copy_context()
            self._enter(resources)
            stack.push_async_callback(self._asking.acquire)  # the gate may be using the resources
            await self._hold_lifespan_open()

    def _start_lane(self) -> None:
        if threading.get_ident() == self._thread:
            self._loop.call_soon(self._lane)
        else:
            self._loop.call_soon_threadsafe(self._lane)

    def _lane(self) -> None:
        self._go_on_with(self._desk.first_for_lane())

    def _go_on_with(self, lease: Delivery | None) -> None:
        if lease is not None:
            context = self._context.copy()
            self._tasks[lease] = self._loop.create_task(self._work_on(lease), context=context)

    async def _work_on(self, lease: Delivery) -> None:
        """The hot path."""
        handling, has_slot = self._handling, True
        message = handling.begin(lease, not self._asks_before_start or await self._gate_is_open())
        if message is not NOT_STARTED:
            lease.thread = self._thread
            current_lease.set(lease)
            try:
                if handling.receiver or self._desk.options.timeout:
                    answer = await self._call_watched(message, lease)
                else:
                    answer = await handling.call(message, lease)
            except BaseException as error:
                has_slot = handling.raised(lease, error)
            else:
                has_slot = handling.returned(lease, answer)
        del self._tasks[lease]
        if has_slot:
            self._go_on_with(self._desk.next_for_lane())

    async def _call_watched(self, message: Any, lease: Delivery) -> Any:
        limit = self._desk.options.timeout
        with self._handling.span(lease):
            if limit is None:
                return await self._handling.call(message, lease)
            try:
                async with asyncio.timeout(limit) as timer:
                    return await self._handling.call(message, lease)
            except TimeoutError as error:
                if not timer.expired():
                    raise
                text = f"the handler ran past its timeout of {format_duration(limit)}"
                # The cancellation shows where it was stuck. Python 3.11.2 gives it as no cause.
                raise TimeoutError(text) from error.__context__

    async def _ask_for_pump(self) -> bool:
        async with self._asking:
            return await self._gate_is_open()

    async def _gate_is_open(self) -> bool:
        try:
            answer = self._gate is None or self._gate()
            return bool(await answer if inspect.isawaitable(answer) else answer)
        except Exception:
            return gate_failed(self._desk)
