"""Schedules the executor on threads or on the event loop."""

import asyncio
import contextvars
import threading
from dataclasses import dataclass
from time import monotonic

from workers.core.callables import is_async
from workers.engine.context import WorkerContext
from workers.engine.delivery import Delivery
from workers.engine.executor import Executor
from workers.engine.gate import Gate
from workers.engine.held import HeldLeases
from workers.engine.loop import EventLoop
from workers.engine.slots import Slots
from workers.engine.threads import HandlerThreads


@dataclass
class Runner:
    """Messages run in lanes: a thread, or a chain of tasks in which each starts the next.

    A lane keeps its slot for as long as there are prefetched messages, so a message costs no
    hand-off between threads. A deferred lease takes its lane's slot with it.
    """

    _context: WorkerContext
    _held: HeldLeases
    _slots: Slots
    _executor: Executor
    _threads: HandlerThreads
    _event_loop: EventLoop
    _gate: Gate | None

    def __post_init__(self) -> None:
        self.is_opening_lane = False  # set under the lock; cleared by the lane
        self._is_async = is_async(self._context.consumer.handler)
        self._lock = threading.Lock()
        self._tasks: dict[Delivery, asyncio.Task[None]] = {}  # the loop holds them only weakly

    def start(self, variables: contextvars.Context) -> None:
        self._variables = variables
        self._executor.find_hooks()
        if self._is_async:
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

    def is_to_blame(self, overdue: Delivery) -> bool | None:
        """Whether a handler is overdue by its own fault. None if that cannot be known."""
        if not self._is_async:
            return True
        task, running = self._tasks.get(overdue), asyncio.current_task(self._loop)
        if task is running or (task and task.cancelling()):
            return True
        # The loop is blocked, by another handler or by a task that we know nothing of.
        return False if running in self._tasks.copy().values() else None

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

    def _run_lane(self) -> None:
        run, gate, thread = self._executor.run, self._gate, threading.get_ident()
        lease = self._first()
        try:
            while lease is not None:
                lease.thread = thread
                if gate is None or gate.admits(lease):
                    self._variables.copy().run(run, lease)
                lease = self._next(lease)
        finally:
            if lease is not None:  # nothing is working on it any more
                lease.returned_at = monotonic()

    def _start_lane_on_loop(self) -> None:
        try:
            self._start_task(self._first())
        except BaseException as error:  # as from a task factory of the app's
            self._context.failstop.fail("event loop", error)

    def _start_task(self, lease: Delivery | None) -> None:
        if lease is not None:
            variables = self._variables.copy()
            self._tasks[lease] = self._loop.create_task(self._run_task(lease), context=variables)

    async def _run_task(self, lease: Delivery) -> None:
        lease.thread = threading.get_ident()
        if self._gate is None or await self._gate.aadmits(lease):
            await self._executor.arun(lease)
        self._start_task(self._next(lease))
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
