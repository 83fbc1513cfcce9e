"""Schedules the executor on threads or on the event loop."""

import asyncio
import sys
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from time import sleep
from typing import NamedTuple

from workers.core.clock import monotonic
from workers.engine.execution.executor import Executor
from workers.engine.execution.routes import Route, Router
from workers.engine.execution.slots import Slots
from workers.engine.shared.context import Shared
from workers.engine.shared.loop import EventLoop
from workers.engine.shared.run import Run
from workers.engine.shared.threads import HandlerThreads
from workers.engine.source.cancels import Cancels, is_stale
from workers.engine.source.gate import Gate
from workers.engine.source.held import HeldLeases
from workers.engine.source.prefetched import Prefetched

# How long handlers that never wait may keep the event loop from its other work.
_TIME_SLICE = 0.001
# A message that has waited this long for a blocked loop may since have been cancelled or paused.
_LONGEST_WAIT_FOR_LOOP = 0.5


class Handling(NamedTuple):
    """What it takes to run one queue's messages."""

    held: HeldLeases
    router: Router
    executor: Executor
    gate: Gate | None
    cancels: Cancels


@dataclass
class Runner:
    """Messages run in lanes: a thread, or a chain of tasks in which each starts the next.

    A lane keeps its slot for as long as there are prefetched messages, so a message costs no
    hand-off between threads. A deferred lease takes its lane's slot with it. Where sync and async
    handlers mix, a lane moves between a thread and the event loop as its next message needs.
    """

    _worker: Shared
    _slots: Slots
    _threads: HandlerThreads
    _event_loop: EventLoop
    _wake_dispatchers: Callable[[], None]

    def __post_init__(self) -> None:
        self._queues: list[Handling] = []  # by position
        self._prefetched: deque[Run] | Prefetched = deque()
        self._is_opening_lane = False  # set under the lock; cleared by the lane
        self._is_async = all(each.consumer.is_async for each in self._worker.workload.members)
        self._lock = threading.Lock()
        self._tasks: dict[Run, asyncio.Task[None]] = {}  # the loop holds them only weakly
        self._starting: Run | None = None  # its task has yet to wait, and holds the loop

    @property
    def is_blocked(self) -> bool:
        """The last claim was given back before a lane had opened: the event loop does not turn."""
        return self._is_opening_lane and not self._prefetched

    def add(self, queue: Handling) -> None:
        self._queues.append(queue)
        buffers = [each.held.prefetched for each in self._queues]
        strict = self._worker.workload.strict
        self._prefetched = buffers[0] if len(buffers) == 1 else Prefetched(buffers, strict=strict)

    def start(self) -> None:
        if any(each.router.has_async for each in self._queues):
            self._loop = self._event_loop.get()

    def open_lane(self) -> None:
        """Start one lane if there is work and a slot for it. Each lane then opens the next."""
        with self._lock:
            if self._is_opening_lane or not self._prefetched or not self._slots.take():
                return
            self._is_opening_lane = True
        if self._is_async:
            self._event_loop.call_soon(self._start_lane_on_loop)
        else:
            self._threads.submit(self._run_lane)

    def is_on_loop(self, run: Run) -> bool:
        return run is self._starting or run in self._tasks

    def interrupt(self, run: Run) -> None:
        """Cancel a running handler if it is async. For any thread."""

        def cancel() -> None:
            if run.phase == "running" and (task := self._tasks.get(run)):
                task.cancel()

        if self.is_on_loop(run):
            self._event_loop.call_soon(cancel)

    def is_to_blame(self, overdue: Run) -> bool | None:
        """Whether a handler is overdue by its own fault. None if that cannot be known."""
        if overdue is self._starting or overdue not in self._tasks:
            return True
        task, running = self._tasks.get(overdue), asyncio.current_task(self._loop)
        if task is running or (task and task.cancelling()):
            return True
        # The loop is blocked, by another handler or by a task that we know nothing of.
        return False if self._starting or running in self._tasks.copy().values() else None

    def check_tasks(self) -> None:
        """A task leaves `_tasks` before it ends, unless it failed or was cancelled unstarted."""
        for run, task in self._tasks.copy().items():
            if task.done() and self._tasks.pop(run, None) is not None:
                if task.cancelled() and run.phase == "waiting":
                    self._slots.free()
                    self._queues[run.context.position].held.refuse(run)
                else:
                    run.abandon()
                    cause = asyncio.CancelledError() if task.cancelled() else task.exception()
                    self._worker.failstop.fail("handler task", cause or RuntimeError())

    def _run_lane(self, run: Run | None = None) -> None:
        """Work off the prefetched messages on this thread, after `run` if the loop sent one."""
        queues, thread, run = self._queues, threading.get_ident(), run or self._first()
        try:
            while run is not None:
                held, router, executor, gate, cancels = queues[run.context.position]
                if (route := router.find(run) if router.has_tasks else router.default).is_async:
                    self._event_loop.call_soon(partial(self._start_lane_on_loop, run))
                    return
                run.thread = thread
                if gate is None or run.message.claim.is_admitted or gate.admits(run):
                    if held.pacer or is_stale(run):
                        for seconds in cancels.waits(run, held.pacer):
                            sleep(seconds)
                    run.context.variables.copy().run(executor.execute, run, route)
                run = self._next(run)
        except BaseException:
            if run is not None:
                run.abandon()
            raise

    def _start_lane_on_loop(self, run: Run | None = None) -> None:
        try:
            if run is None:
                run = self._first()
            elif monotonic() > run.message.claim.arrived_at + _LONGEST_WAIT_FOR_LOOP:
                self._queues[run.context.position].held.refuse(run)
                run = self._next(run)
            self._start_tasks(run)
        except BaseException as error:  # as from a task factory of the app's
            self._worker.failstop.fail("event loop", error)

    def _start_tasks(self, run: Run | None) -> None:
        """Go on until a task has to wait. That one continues the lane when it ends."""
        until = monotonic() + _TIME_SLICE
        loop, thread = self._loop, threading.get_ident()
        # A task that starts at once spares a turn of the loop.
        is_eager = sys.version_info >= (3, 12) and loop.get_task_factory() is None
        while run is not None:
            router = self._queues[run.context.position].router
            if not (route := router.find(run) if router.has_tasks else router.default).is_async:
                self._threads.submit(partial(self._run_lane, run))
                return
            self._starting, run.thread = run, thread
            work, variables = self._run_task(run, route), run.context.variables.copy()
            if sys.version_info >= (3, 12) and is_eager:
                task = asyncio.Task(work, loop=loop, context=variables, eager_start=True)
            else:
                task = loop.create_task(work, context=variables)
            if self._starting is not None:
                self._tasks[run], self._starting = task, None
                return
            ended_at, run = run.returned_at or monotonic(), self._next(run)
            if run is not None and ended_at > until:
                loop.call_soon(self._start_lane_on_loop, run)
                return

    async def _run_task(self, run: Run, route: Route) -> None:
        held, _, executor, gate, cancels = self._queues[run.context.position]
        if gate is None or run.message.claim.is_admitted or await gate.aadmits(run):
            if held.pacer or is_stale(run):
                for seconds in cancels.waits(run, held.pacer):
                    await asyncio.sleep(seconds)
            await executor.aexecute(run, route)
        if self._starting is run:  # it never waited, so `_start_tasks` is still at work
            self._starting = None
        else:
            self._start_tasks(self._next(run))
            del self._tasks[run]

    def _first(self) -> Run | None:
        self._is_opening_lane = False
        if (run := self._next(None)) is None:
            self._wake_dispatchers()  # they claim nothing until a lane starts
        else:
            self.open_lane()
        return run

    def _next(self, last: Run | None) -> Run | None:
        """The lane's next run, or None, in which case the lane no longer has a slot."""
        if last is not None and last.phase == "deferred" and not self._slots.take():
            return None
        try:
            return self._prefetched.popleft()
        except IndexError:
            self._slots.free()
            self.open_lane()  # for work that arrived while the slot still looked busy
            return None
