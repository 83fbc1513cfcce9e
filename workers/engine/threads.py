"""Runs a sync handler on threads."""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack
from functools import cached_property
from queue import SimpleQueue
from typing import Any

from workers.core.consumer import is_async
from workers.engine.desk import Desk
from workers.engine.executor import NOT_STARTED, gate_failed
from workers.engine.runner import Runner
from workers.telemetry.logs import current_lease


class ThreadRunner(Runner):
    """Threads start as they are needed, up to `concurrency`.

    The first also enters the lifespan, so at concurrency 1 a resource that is bound to its
    thread, such as an SQLite connection, just works.
    """

    def __init__(self, desk: Desk, close_worker: Callable[[], None]) -> None:
        super().__init__(desk, close_worker)
        self._jobs: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._extra_threads: list[threading.Thread] = []
        self._spare_threads = 1
        self._lock = threading.Lock()
        self._portal = _Portal()
        if is_async(inspect.unwrap(desk.consumer.handler)):
            # A sync decorator may run the coroutine itself, or hand it on to us.
            call = self._handling.call
            self._handling.call = lambda message, lease: self._awaited(call(message, lease))

    def ask_gate(self) -> Future[bool]:
        answer: Future[bool] = Future()
        self._submit(lambda: answer.set_result(self._gate_is_open()))
        return answer

    def leave(self) -> None:
        self._jobs.put(None)  # the threads end first, since one may be asking the gate

    def _serve_within_lifespan(self) -> None:
        with ExitStack() as stack:
            stack.callback(self._portal.close)
            manager = self._lifespan()
            if hasattr(manager, "__enter__"):
                self._enter(stack.enter_context(manager))
            else:
                self._enter(self._enter_async(manager, stack))
            self._serve()
            for thread in self._extra_threads:
                thread.join()

    def _enter_async(self, manager: Any, stack: ExitStack) -> Any:
        """Enter and leave in one task, as task groups and cancel scopes require."""
        entered: Future[Any] = Future()

        async def hold() -> None:
            async with manager as resources:
                entered.set_result(resources)
                await self._hold_lifespan_open()

        held = self._portal.start(hold())
        wait([entered, held], return_when=FIRST_COMPLETED)
        resources = (entered if entered.done() else held).result()
        stack.callback(held.result)
        stack.callback(super().leave)
        return resources

    def _serve(self) -> None:
        while job := self._jobs.get():
            job()
            with self._lock:
                self._spare_threads += 1
        self._jobs.put(None)

    def _submit(self, job: Callable[[], object]) -> None:
        self._jobs.put(job)
        with self._lock:
            if (
                self._spare_threads
                or len(self._extra_threads) + 1 == self._desk.options.concurrency
            ):
                self._spare_threads -= 1
                return
            thread = threading.Thread(target=self._serve, name="workqueue-handler", daemon=True)
            thread.start()
            self._extra_threads.append(thread)

    def _start_lane(self) -> None:
        self._submit(self._lane)

    def _lane(self) -> None:
        """The hot loop."""
        desk, handling, thread = self._desk, self._handling, threading.get_ident()
        call, is_traced, asks = handling.call, bool(handling.receiver), self._asks_before_start
        lease = desk.first_for_lane()
        while lease is not None:
            has_slot = True
            message = handling.begin(lease, not asks or self._gate_is_open())
            if message is not NOT_STARTED:
                lease.thread = thread
                current_lease.set(lease)
                try:
                    if is_traced:
                        with handling.span(lease):
                            answer = call(message, lease)
                    else:
                        answer = call(message, lease)
                except BaseException as error:
                    has_slot = handling.raised(lease, error)
                else:
                    has_slot = handling.returned(lease, answer)
            lease = desk.next_for_lane() if has_slot else None
        current_lease.set(None)

    def _gate_is_open(self) -> bool:
        try:
            return bool(self._gate is None or self._awaited(self._gate()))
        except BaseException:
            return gate_failed(self._desk)

    def _awaited(self, answer: Any) -> Any:
        return self._portal.start(answer).result() if inspect.isawaitable(answer) else answer


class _Portal:
    """An event loop on the side, for a sync handler's async lifespan or gate."""

    def __init__(self) -> None:
        self._lock = threading.Lock()

    @cached_property
    def _loop(self) -> asyncio.AbstractEventLoop:
        loop = asyncio.new_event_loop()

        def run() -> None:
            loop.run_forever()
            loop.close()

        threading.Thread(target=run, name="workqueue-loop", daemon=True).start()
        return loop

    def close(self) -> None:
        if "_loop" in vars(self):
            self._loop.call_soon_threadsafe(self._loop.stop)

    def start(self, awaitable: Awaitable[Any]) -> Future[Any]:
        with self._lock:
            return asyncio.run_coroutine_threadsafe(asyncio.wait_for(awaitable, None), self._loop)
