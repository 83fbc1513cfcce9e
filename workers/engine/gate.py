"""Asks the app's `ready` function. It is asked where handlers run, as it may share resources."""

import logging
from concurrent.futures import Future
from typing import Any

from workers.core.callables import accepts, is_async
from workers.engine.bridge import resolved
from workers.engine.context import WorkerContext
from workers.engine.lifespan import Lifespan
from workers.engine.loop import EventLoop
from workers.engine.threads import HandlerThreads

log = logging.getLogger(__name__)


class Gate:
    def __init__(
        self, context: WorkerContext, threads: HandlerThreads, loop: EventLoop, lifespan: Lifespan
    ) -> None:
        ready: Any = context.consumer.ready
        self._ready = ready if accepts(ready, 0) else lambda: ready(context.resources)
        self._context = context
        self._threads = threads
        self._loop = loop
        self._lifespan = lifespan

    def ask(self) -> Future[bool]:
        """For the dispatcher, which must not wait for the app's code."""
        if is_async(self._context.consumer.handler):
            return self._loop.submit(self._ask_within_lifespan())
        answer: Future[bool] = Future()
        self._threads.submit(lambda: answer.set_result(self.is_open()))
        return answer

    def is_open(self) -> bool:
        try:
            return bool(self._loop.wait_for(self._ready()))
        except BaseException:
            return self._failed()

    async def ais_open(self) -> bool:
        try:
            return bool(await resolved(self._ready()))
        except Exception:
            return self._failed()

    async def _ask_within_lifespan(self) -> bool:
        async with self._lifespan.in_use:
            return await self.ais_open()

    def _failed(self) -> bool:
        log.exception("the ready gate raised, and counts as closed", extra=self._context.log_fields)
        return False
