"""A worker's event loop."""

import asyncio
import inspect
import math
import select
import selectors
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any

from workers.core.clock import monotonic
from workers.engine.shared.failstop import FailStop

_DESCRIPTORS_THAT_SELECT_TAKES = 1024
# `isawaitable` is slow to say so, and is asked of every sync task's result.
_NEVER_AWAITABLE = frozenset({type(None), bool, int, float, str, list, dict})


class EventLoop:
    """It has a thread of its own, and starts on first use. For any thread.

    One that `is_borrowed` is the running loop of whoever makes it, which it leaves as it found it.
    """

    def __init__(self, failstop: FailStop, *, is_borrowed: bool = False) -> None:
        self.is_borrowed = is_borrowed
        self._failstop = failstop
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._started: Future[asyncio.AbstractEventLoop] = Future()
        self._closing: Future[None] = Future()
        self._asked_at = math.inf
        self.waiting_threads: set[int] = set()
        if is_borrowed:
            self._thread = threading.current_thread()
            self._started.set_result(asyncio.get_running_loop())

    def get(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            self._thread = self._thread or self._failstop.start_thread("loop", self._run)
        return self._started.result()

    def is_own_thread(self) -> bool:
        return threading.current_thread() is self._thread

    def call_soon(self, callback: Callable[[], object]) -> None:
        loop = self.get()
        (loop.call_soon if self.is_own_thread() else loop.call_soon_threadsafe)(callback)

    def submit(self, awaitable: Any) -> Future[Any]:
        return asyncio.run_coroutine_threadsafe(resolved(awaitable), self.get())

    def wait_for(self, answer: Any) -> Any:
        """The answer itself or, if it is awaitable, its result. Not for the loop's own thread."""
        if type(answer) in _NEVER_AWAITABLE or not inspect.isawaitable(answer):
            return answer
        self.waiting_threads.add(thread := threading.get_ident())
        try:
            return self.submit(answer).result()
        finally:
            self.waiting_threads.discard(thread)

    def blocked_for(self) -> float:
        """For how long it has not turned since an earlier call of this."""
        if self._thread and self._asked_at == math.inf:
            self._asked_at = monotonic()
            with suppress(RuntimeError):  # it has closed
                self.call_soon(partial(setattr, self, "_asked_at", math.inf))
        return max(0, monotonic() - self._asked_at)

    def close(self) -> None:
        """Cancel the tasks that are left, and wait for them."""
        self._closing.set_result(None)
        if self._thread and not self.is_borrowed:
            self._thread.join()

    def _run(self) -> None:
        runner = asyncio.Runner(loop_factory=new_event_loop)
        try:
            loop = runner.get_loop()
        except BaseException as error:
            self._started.set_exception(error)
            return
        with runner:
            closing = asyncio.wrap_future(self._closing, loop=loop)
            self._started.set_result(loop)
            while not closing.done():
                # These two stop the loop from any task. They also reach whoever awaits that task.
                with suppress(SystemExit, KeyboardInterrupt):
                    loop.run_until_complete(closing)


async def resolved(answer: Any) -> Any:
    return await answer if inspect.isawaitable(answer) else answer


def new_event_loop() -> asyncio.AbstractEventLoop:
    """The kind that the app has installed, such as uvloop's, or else asyncio's made punctual."""
    loop = asyncio.new_event_loop()
    if type(loop) is asyncio.SelectorEventLoop:
        loop.close()
        loop = _UnfrozenLoop(_PunctualSelector() if sys.platform == "linux" else None)
    asyncio.set_event_loop(loop)
    return loop


class _UnfrozenLoop(asyncio.SelectorEventLoop):
    """Handlers' sleeps and timeouts end even while an app's test has frozen the time."""

    def time(self) -> float:
        return monotonic()


class _PunctualSelector(selectors.DefaultSelector):
    """epoll rounds a wait up to whole milliseconds, so a handler's every sleep would run over."""

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout and self.fileno() < _DESCRIPTORS_THAT_SELECT_TAKES:
            select.select([self], [], [], timeout)
            timeout = 0
        return super().select(timeout)
