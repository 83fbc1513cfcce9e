"""The thread in which a worker's lifespan lives, and from which its lanes start."""

import asyncio
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import nullcontext, suppress
from typing import Any

from workers.core.errors import ConfigurationError
from workers.engine.delivery import Delivery
from workers.engine.desk import Desk
from workers.engine.executor import Executor, ask_gate


class Runner(ABC):
    def __init__(self, desk: Desk, close_worker: Callable[[], None]) -> None:
        self.entered: Future[None] = Future()
        self.left: Future[None] = Future()
        self._leaving: Future[None] = Future()
        self._close_worker = close_worker
        self._desk = desk
        self._handling = Executor(desk)
        self._gate = ask_gate(desk)
        # Under a rate a start must follow its claim at once, so the gate is asked only once.
        self._asks_before_start = bool(self._gate and not desk.options.rate)
        desk.start_lane = self._start_lane

    def start(self) -> None:
        threading.Thread(target=self._live, name="workqueue-handler", daemon=True).start()

    @abstractmethod
    def ask_gate(self) -> Future[bool]:
        """Ask where the handlers run, since the gate may share their resources."""

    def leave(self) -> None:
        """Begin to leave the lifespan. No lease may be in hand."""
        self._leaving.set_result(None)

    def is_to_blame(self, overdue: Delivery) -> bool | None:
        """Whether a handler is overdue by its own fault. None if that cannot be known."""
        return True

    @abstractmethod
    def _serve_within_lifespan(self) -> None: ...

    @abstractmethod
    def _start_lane(self) -> None: ...

    def _live(self) -> None:
        try:
            self._serve_within_lifespan()
        except BaseException as error:
            (self.left if self.entered.done() else self.entered).set_exception(error)
        if not self.left.done():
            self.left.set_result(None)

    def _lifespan(self) -> Any:
        manager = (self._desk.consumer.lifespan or nullcontext)()
        if not (hasattr(manager, "__enter__") or hasattr(manager, "__aenter__")):
            raise ConfigurationError(
                f"the lifespan returned a {type(manager).__name__}, not a context manager: "
                "decorate it with @contextmanager or @asynccontextmanager"
            )
        return manager

    async def _hold_lifespan_open(self) -> None:
        """A task group in the lifespan cancels this when one of its tasks fails."""
        leaving = asyncio.wrap_future(self._leaving)
        try:
            await asyncio.shield(leaving)
        except asyncio.CancelledError:
            self._close_worker()
            while not leaving.done():
                with suppress(asyncio.CancelledError):
                    await asyncio.shield(leaving)
            raise

    def _enter(self, resources: Any) -> None:
        self._desk.resources = resources
        self._handling.find_tracer()
        self.entered.set_result(None)
