"""Schedules the executor on threads or on the event loop."""

import asyncio
import contextvars
import threading
from dataclasses import dataclass

from workers.core.callables import is_async
from workers.core.current import running_lease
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
        self._executor.find_tracer()
        if self._is_async:
            self._loop = self._event_loop.get()

    def open_lane(self) -> None:
        """Start one lane if there is work and a slot for it. Each lane then opens the next."""
        with self._lock:
            if self.is_opening_lane or not self._held.prefetched or not self._slots.take():
                return
            self.is_opening_lane = True
        if self._is_async:
            self._event_loop.call_soon(lambda: self._start_task(self._first()))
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

    def _run_lane(self) -> None:
        run, gate, thread = self._executor.run, self._gate, threading.get_ident()
        lease = self._first()
        while lease is not None:
            lease.thread = thread
            if gate is None or gate.is_open():
                run(lease)
            else:
                self._held.refuse(lease)
            lease = self._next(lease)
        running_lease.set(None)

    def _start_task(self, lease: Delivery | None) -> None:
        if lease is not None:
            variables = self._variables.copy()
            self._tasks[lease] = self._loop.create_task(self._run_task(lease), context=variables)

    async def _run_task(self, lease: Delivery) -> None:
        lease.thread = threading.get_ident()
        if self._gate is None or await self._gate.ais_open():
            await self._executor.arun(lease)
        else:
            self._held.refuse(lease)
        del self._tasks[lease]
        self._start_task(self._next(lease))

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
