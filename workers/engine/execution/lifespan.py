"""Keeps the app's lifespans open around all of a worker's handlers."""

import asyncio
import contextvars
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import AsyncExitStack, ExitStack, nullcontext, suppress
from dataclasses import dataclass
from typing import Any

from workers import integrations
from workers.core.errors import ConfigurationError
from workers.engine.shared.context import Shared, WorkerContext
from workers.engine.shared.loop import EventLoop
from workers.engine.shared.threads import HandlerThreads
from workers.engine.shared.variables import Variables
from workers.features.results.own_waits import OwnWaits, own_waits


@dataclass
class Lifespans:
    """They are entered where the handlers run: on the event loop, or on the first handler thread.

    So at concurrency 1 a resource that is bound to its thread, such as an SQLite connection, works.
    """

    _worker: Shared
    _lifespans: Sequence["Lifespan"]
    _threads: HandlerThreads
    _loop: EventLoop

    def __post_init__(self) -> None:
        self.entered: Future[None] = Future()
        self.left: Future[None] = Future()

    def enter(self) -> None:
        failstop, main_thread = self._worker.failstop, self._worker.host.main_thread
        if main_thread:
            main_thread.run_soon(failstop.guarded("handler", self._run))
        else:
            failstop.start_thread("handler", self._run)

    def leave(self) -> None:
        """Begin to leave. No lease may be in hand."""
        self._threads.stop()

    def _run(self) -> None:
        queues = {each.queue for each in self._lifespans}
        waits = OwnWaits(queues, self._worker.workload.concurrency, self._loop.is_own_thread)
        try:
            with ExitStack() as stack:
                stack.callback(integrations.close_connections)
                stack.callback(self._loop.close)
                for lifespan in self._lifespans:
                    variables = contextvars.copy_context()  # so that none sees another's
                    variables.run(lifespan.enter, waits)
                    stack.callback(variables.run, lifespan.leave)
                if main_thread := self._worker.host.main_thread:
                    main_thread.take_back_signals()
                self.entered.set_result(None)
                self._threads.serve()
        except BaseException as error:
            if self.entered.done():
                raise
            self.entered.set_exception(error)
        finally:
            self.left.set_result(None)


@dataclass
class Lifespan:
    """One queue's."""

    _context: WorkerContext
    _loop: EventLoop
    _close_worker: Callable[[], None]

    def __post_init__(self) -> None:
        self.queue = self._context.address, self._context.consumer.key
        # Held on the event loop by whatever uses the resources without a lease.
        self.in_use = asyncio.Lock()
        self._leaving: Future[None] = Future()
        self._stack = ExitStack()

    def enter(self, waits: OwnWaits) -> None:
        limits, options = [waits], self._context.options
        if options.max_running:  # the waiters of all the replica's workers must leave one place
            places = (options.max_running - 1) // options.processes + 1
            limits.append(OwnWaits({self.queue}, places, self._loop.is_own_thread))
        own_waits.set(limits)
        self._context.variables = Variables(self._enter(self._stack))

    async def aenter(self, stack: AsyncExitStack, manager: Any = None) -> None:
        manager = self._manager() if manager is None else manager
        if hasattr(manager, "__aenter__"):
            self._context.resources = await stack.enter_async_context(manager)
        else:
            self._context.resources = stack.enter_context(manager)

    def leave(self) -> None:
        try:
            self._stack.close()
        except BaseException as error:
            self._context.failures.add("the lifespan failed", error, self._context.log_fields)

    def _enter(self, stack: ExitStack) -> contextvars.Context:
        manager = None if self._context.consumer.is_async else self._manager()
        if manager is not None and hasattr(manager, "__enter__"):
            self._context.resources = stack.enter_context(manager)
            return contextvars.copy_context()
        entered: Future[contextvars.Context] = Future()
        held = self._loop.submit(self._hold(manager, entered))
        wait([entered, held], return_when=FIRST_COMPLETED)
        variables: contextvars.Context = (entered if entered.done() else held).result()
        stack.callback(held.result)
        stack.callback(self._leaving.set_result, None)
        return variables

    async def _hold(self, manager: Any, entered: Future[contextvars.Context]) -> None:
        """Enter and leave in one task, as task groups and cancel scopes require."""
        async with AsyncExitStack() as stack:
            if not self._loop.is_borrowed:
                stack.push_async_callback(integrations.aclose_connections)
            await self.aenter(stack, manager)
            entered.set_result(contextvars.copy_context())
            stack.push_async_callback(self.in_use.acquire)
            await self._wait_until_leaving()

    async def _wait_until_leaving(self) -> None:
        leaving = asyncio.wrap_future(self._leaving)
        try:
            await asyncio.shield(leaving)
        except asyncio.CancelledError:  # a task in the lifespan's task group has failed
            self._close_worker()
            while not leaving.done():
                with suppress(asyncio.CancelledError):
                    await asyncio.shield(leaving)
            raise

    def _manager(self) -> Any:
        manager = (self._context.consumer.lifespan or nullcontext)()
        if not (hasattr(manager, "__enter__") or hasattr(manager, "__aenter__")):
            raise ConfigurationError(
                f"the lifespan returned a {type(manager).__name__}, not a context manager: "
                "decorate it with @contextmanager or @asynccontextmanager"
            )
        return manager
