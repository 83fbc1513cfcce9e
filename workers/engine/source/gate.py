"""Asks the app's `ready` function. It is asked where handlers run, as it may share resources."""

import asyncio
import math
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from workers.core.callables import accepts
from workers.core.clock import monotonic
from workers.engine.shared.app_calls import Call
from workers.engine.shared.context import WorkerContext
from workers.engine.shared.loop import EventLoop
from workers.engine.shared.run import Run
from workers.engine.shared.threads import HandlerThreads
from workers.engine.source.held import HeldLeases


@dataclass
class Gate:
    _context: WorkerContext
    _held: HeldLeases
    _threads: HandlerThreads
    _loop: EventLoop
    _lifespan_in_use: asyncio.Lock

    def __post_init__(self) -> None:
        ready: Any = self._context.consumer.ready
        self._ready = ready if accepts(ready, 0) else lambda: ready(self._context.resources)
        # Whoever takes a run out of here, its lane or the watchdog, decides what becomes of it.
        self._waiting: dict[Run, bool] = {}
        self._answer: Future[bool] | None = None  # to the dispatcher's question
        self.closed_until = 0.0  # any thread writes
        self.seconds = math.inf  # that its last answer took

    def ask(self) -> bool:
        """For the dispatcher, which must not wait for the app's code. True once it has answered."""
        if self._answer is None:
            self._context.condition.gate_asked()
            self._answer = self._submit()
            self._answer.add_done_callback(lambda _: self._context.wakeup.wake())
        return self._answer.done()

    def has_opened(self) -> bool:
        """Each answer to `ask` allows one claim."""
        answer = self._answer
        if answer is None or not answer.done() or monotonic() < self.closed_until:
            return False
        self._answer, is_open = None, not answer.cancelled() and answer.result()
        self._context.condition.gate_answered(is_open)
        if not is_open:
            self._close()
        return is_open

    def forget(self) -> None:
        """The slots are what is full, and an answer would be stale by the time that one is free."""
        if len(self._context.worker.workload.members) == 1:  # or it might never answer in its turn
            self._answer = None
        self._context.condition.gate_answered(is_open=True)

    def admits(self, run: Run) -> bool:
        """If not, the message has been given back."""
        self._waiting[run] = True
        return self._decide(run, self._is_open())

    async def aadmits(self, run: Run) -> bool:
        self._waiting[run] = True
        return self._decide(run, await self._ais_open())

    def give_back_overdue(self) -> None:
        """A gate that hangs must not keep a message that could no longer start anyway."""
        for run in self._waiting.copy():
            if monotonic() > run.message.claim.start_by:
                self._decide(run, is_open=False)

    def _decide(self, run: Run, is_open: bool) -> bool:
        is_ours = self._waiting.pop(run, False)
        if is_ours and not is_open:
            self._close()
            self._held.refuse(run)
        return is_ours and is_open

    def _close(self) -> None:
        self.closed_until = monotonic() + self._context.options.poll_interval

    def _submit(self) -> Future[bool]:
        if self._context.consumer.is_async:
            return self._loop.submit(self._ask_within_lifespan())
        answer: Future[bool] = Future()
        self._threads.submit(lambda: answer.set_result(self._is_open()))
        return answer

    async def _ask_within_lifespan(self) -> bool:
        async with self._lifespan_in_use:
            return await self._ais_open()

    def _is_open(self) -> bool:
        context = self._context
        with self._timed_call() as call:
            return context.variables.copy().run(
                context.app_calls.ask, call, lambda: self._loop.wait_for(self._ready())
            )

    async def _ais_open(self) -> bool:
        with self._timed_call() as call:
            return await self._context.app_calls.aask(call, self._ready)

    @contextmanager
    def _timed_call(self) -> Iterator[Call]:
        call = Call("the ready gate", self._context.log_fields)
        yield call
        self._context.condition.gate_error = call.error
        self.seconds = max(monotonic() - call.began_at, 1e-9)
