"""Asks the app's `ready` function. It is asked where handlers run, as it may share resources."""

from concurrent.futures import Future
from dataclasses import dataclass
from time import monotonic
from typing import Any

from workers.core.callables import accepts
from workers.engine.app_calls import Call
from workers.engine.context import WorkerContext
from workers.engine.delivery import Delivery
from workers.engine.held import HeldLeases
from workers.engine.lifespan import Lifespan
from workers.engine.loop import EventLoop
from workers.engine.threads import HandlerThreads


@dataclass
class Gate:
    _context: WorkerContext
    _held: HeldLeases
    _threads: HandlerThreads
    _loop: EventLoop
    _lifespan: Lifespan

    def __post_init__(self) -> None:
        ready: Any = self._context.consumer.ready
        self._ready = ready if accepts(ready, 0) else lambda: ready(self._context.resources)
        # Whoever takes a lease out of here, its lane or the watchdog, decides what becomes of it.
        self._waiting: dict[Delivery, bool] = {}

    def ask(self) -> Future[bool]:
        """For the dispatcher, which must not wait for the app's code."""
        if self._context.consumer.is_async:
            return self._loop.submit(self._ask_within_lifespan())
        answer: Future[bool] = Future()
        self._threads.submit(lambda: answer.set_result(self._is_open()))
        return answer

    def admits(self, lease: Delivery) -> bool:
        """If not, the lease has been given back."""
        self._waiting[lease] = True
        return self._decide(lease, self._is_open())

    async def aadmits(self, lease: Delivery) -> bool:
        self._waiting[lease] = True
        return self._decide(lease, await self._context.app_calls.aask(self._call(), self._ready))

    def give_back_overdue(self) -> None:
        """A gate that hangs must not keep a message that could no longer start anyway."""
        for lease in self._waiting.copy():
            if monotonic() > lease.claim.start_by:
                self._decide(lease, is_open=False)

    def _decide(self, lease: Delivery, is_open: bool) -> bool:
        is_ours = self._waiting.pop(lease, False)
        if is_ours and not is_open:
            self._held.refuse(lease)
        return is_ours and is_open

    def _is_open(self) -> bool:
        return self._context.app_calls.ask(self._call(), lambda: self._loop.wait_for(self._ready()))

    async def _ask_within_lifespan(self) -> bool:
        async with self._lifespan.in_use:
            return await self._context.app_calls.aask(self._call(), self._ready)

    def _call(self) -> Call:
        return Call("the ready gate", self._context.log_fields)
