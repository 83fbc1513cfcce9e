"""Schedules the executor on threads or on the event loop."""

import asyncio
import sys
import threading
from dataclasses import dataclass
from functools import partial
from time import sleep

from workers.core.clock import monotonic
from workers.engine.cancels import Cancels, is_stale
from workers.engine.context import WorkerContext
from workers.engine.delivery import Delivery
from workers.engine.executor import Executor
from workers.engine.gate import Gate
from workers.engine.held import HeldLeases
from workers.engine.loop import EventLoop
from workers.engine.routes import Route, Router
from workers.engine.slots import Slots
from workers.engine.threads import HandlerThreads
from workers.engine.variables import Variables

# How long handlers that never wait may keep the event loop from its other work.
_TIME_SLICE = 0.001
# A message that has waited this long for a blocked loop may since have been cancelled or paused.
_LONGEST_WAIT_FOR_LOOP = 0.5


@dataclass
class Runner:
    """Messages run in lanes: a thread, or a chain of tasks in which each starts the next.

    A lane keeps its slot for as long as there are prefetched messages, so a message costs no
    hand-off between threads. A deferred lease takes its lane's slot with it. Where sync and async
    tasks mix, a lane moves between a thread and the event loop as its next message needs.
    """

    _context: WorkerContext
    _held: HeldLeases
    _slots: Slots
    _router: Router
    _executor: Executor
    _threads: HandlerThreads
    _event_loop: EventLoop
    _gate: Gate | None
    _cancels: Cancels

    def __post_init__(self) -> None:
        self.is_opening_lane = False  # set under the lock; cleared by the lane
        self._is_async = self._context.consumer.is_async
        self._has_tasks = bool(self._context.consumer.tasks)
        self._lock = threading.Lock()
        self._tasks: dict[Delivery, asyncio.Task[None]] = {}  # the loop holds them only weakly
        self._starting: Delivery | None = None  # its task has yet to wait, and holds the loop

    def start(self, variables: Variables) -> None:
        self._variables = variables
        variables.copy().run(self._executor.find_hooks)
        if self._is_async or self._router.is_mixed:
            self._loop = self._event_loop.get()

    def open_lane(self) -> None:
        """Start one lane if there is work and a slot for it. Each lane then opens the next."""
        with self._lock:
            if self.is_opening_lane or not self._held.prefetched or not self._slots.take():
                return
            self.is_opening_lane = True
        if self._is_async:
            self._event_loop.call_soon(self._start_lane_on_loop)
        else:
            self._threads.submit(self._run_lane)

    def is_on_loop(self, lease: Delivery) -> bool:
        return lease is self._starting or lease in self._tasks

    def interrupt(self, lease: Delivery) -> None:
        """Cancel a running handler if it is async. For any thread."""

        def cancel() -> None:
            if lease.is_running and (task := self._tasks.get(lease)):
                task.cancel()

        if self.is_on_loop(lease):
            self._event_loop.call_soon(cancel)

    def is_to_blame(self, overdue: Delivery) -> bool | None:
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
        for lease, task in self._tasks.copy().items():
            if task.done() and self._tasks.pop(lease, None) is not None:
                if task.cancelled() and not lease.started_at:
                    self._slots.free()
                    self._held.refuse(lease)
                else:
                    lease.returned_at = monotonic()
                    cause = asyncio.CancelledError() if task.cancelled() else task.exception()
                    self._context.failstop.fail("handler task", cause or RuntimeError())

    def _run_lane(self, lease: Delivery | None = None) -> None:
        """Work off the prefetched messages on this thread, after `lease` if the loop sent one."""
        run, gate, thread = self._executor.run, self._gate, threading.get_ident()
        pacer = self._held.pacer
        route, lease = self._router.default, lease or self._first()
        try:
            while lease is not None:
                if self._has_tasks and (route := self._router.find(lease)).is_async:
                    self._event_loop.call_soon(partial(self._start_lane_on_loop, lease))
                    return
                lease.thread = thread
                if gate is None or lease.claim.is_admitted or gate.admits(lease):
                    if pacer or is_stale(lease):
                        for seconds in self._cancels.waits(lease, pacer):
                            sleep(seconds)
                    self._variables.copy().run(run, lease, route)
                lease = self._next(lease)
        except BaseException:
            if lease is not None:  # nothing is working on it any more
                lease.returned_at = monotonic()
            raise

    def _start_lane_on_loop(self, lease: Delivery | None = None) -> None:
        try:
            if lease is None:
                lease = self._first()
            elif monotonic() > lease.claim.arrived_at + _LONGEST_WAIT_FOR_LOOP:
                self._held.refuse(lease)
                lease = self._next(lease)
            self._start_tasks(lease)
        except BaseException as error:  # as from a task factory of the app's
            self._context.failstop.fail("event loop", error)

    def _start_tasks(self, lease: Delivery | None) -> None:
        """Go on until a task has to wait. That one continues the lane when it ends."""
        route, until = self._router.default, monotonic() + _TIME_SLICE
        loop, thread = self._loop, threading.get_ident()
        # A task that starts at once spares a turn of the loop.
        is_eager = sys.version_info >= (3, 12) and loop.get_task_factory() is None
        while lease is not None:
            if self._has_tasks and not (route := self._router.find(lease)).is_async:
                self._threads.submit(partial(self._run_lane, lease))
                return
            self._starting, lease.thread = lease, thread
            work, variables = self._run_task(lease, route), self._variables.copy()
            if sys.version_info >= (3, 12) and is_eager:
                task = asyncio.Task(work, loop=loop, context=variables, eager_start=True)
            else:
                task = loop.create_task(work, context=variables)
            if self._starting is not None:
                self._tasks[lease], self._starting = task, None
                return
            ended_at, lease = lease.returned_at or monotonic(), self._next(lease)
            if lease is not None and ended_at > until:
                loop.call_soon(self._start_lane_on_loop, lease)
                return

    async def _run_task(self, lease: Delivery, route: Route) -> None:
        gate, pacer = self._gate, self._held.pacer
        if gate is None or lease.claim.is_admitted or await gate.aadmits(lease):
            if pacer or is_stale(lease):
                for seconds in self._cancels.waits(lease, pacer):
                    await asyncio.sleep(seconds)
            await self._executor.arun(lease, route)
        if self._starting is lease:  # it never waited, so `_start_tasks` is still at work
            self._starting = None
        else:
            self._start_tasks(self._next(lease))
            del self._tasks[lease]

    def _first(self) -> Delivery | None:
        self.is_opening_lane = False
        if (lease := self._next(None)) is None:
            self._context.wakeup.wake()  # the dispatcher claims nothing until a lane starts
        else:
            self.open_lane()
        return lease

    def _next(self, last: Delivery | None) -> Delivery | None:
        """The lane's next lease, or None, in which case the lane no longer has a slot."""
        if last is not None and last.is_deferred and not self._slots.take():
            return None
        try:
            return self._held.prefetched.popleft()
        except IndexError:
            self._slots.free()
            self.open_lane()  # for work that arrived while the slot still looked busy
            return None
