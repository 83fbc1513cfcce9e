"""Raises an exception in a sync handler, and only there: never in our code, nor in a later run.

A thread is *in the app* while `call_app` is the innermost of our frames, and is not itself on top.
Only then may an exception be thrown in. A handler that is mostly inside our calls, as one that
enqueues in a loop is, meets it at a `checkpoint` instead.
"""

import ctypes
import operator
import sys
import threading
from collections.abc import Callable
from functools import partial
from itertools import compress, starmap
from types import FrameType
from typing import ParamSpec, TypeVar

from workers.core.modules import OUR_PACKAGES

P = ParamSpec("P")
T = TypeVar("T")


class SoftTimeoutError(Exception):
    """Raised once inside a sync handler that has run for its `soft_timeout`.

    Catch it to save partial work. If it escapes, the run has failed as with any other exception.
    """

    def __str__(self) -> str:
        return super().__str__() or "the handler ran past its soft_timeout"


class ForcedStop(BaseException):
    """Raised inside a sync handler whose message was cancelled with `force`."""


class Interrupt:
    """An exception for the handler on a thread, for as long as that handler `is_running`."""

    def __init__(
        self, kind: type[BaseException], thread: int, is_running: Callable[[], bool]
    ) -> None:
        self.kind, self.thread, self.is_running = kind, thread, is_running
        self._unraised = [kind]  # whoever takes it from here raises it, so that only one does
        _by_thread[thread] = self

    @property
    def is_raised(self) -> bool:
        return not self._unraised

    def forget(self) -> None:
        """Once its run is over."""
        if _by_thread.get(self.thread) is self:
            del _by_thread[self.thread]

    def throw(self) -> None:
        """From another thread. If it is in the app, it raises at its next instruction."""
        frame = sys._current_frames().get(self.thread)  # noqa: SLF001
        if _is_in_the_app(frame) and self.take() and not self._throw_if_still_at(frame):
            self.put_back()

    def take(self) -> bool:
        try:
            return self.is_running() and bool(self._unraised.pop())
        except IndexError:
            return False

    def put_back(self) -> None:
        self._unraised[:] = [self.kind]

    def _throw_if_still_at(self, frame: FrameType | None) -> bool:
        """The look and the throw are one call into C, so the thread cannot move between them."""
        frames = starmap(sys._current_frames, [()])  # noqa: SLF001
        tops = map(operator.methodcaller("get", self.thread), frames)
        arguments = ctypes.c_ulong(self.thread), ctypes.py_object(self.kind)
        throws = compress([arguments], map(partial(operator.is_, frame), tops))
        return any(starmap(ctypes.pythonapi.PyThreadState_SetAsyncExc, throws))


_by_thread: dict[int, Interrupt] = {}


def call_app(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Call code of the app in which an interrupt may land."""
    try:
        return function(*args, **kwargs)
    finally:
        if _by_thread:
            try:
                _let_it_land()
            except BaseException as error:
                due = _by_thread.get(threading.get_ident())
                if not (due and type(error) is due.kind):
                    raise
                due.put_back()  # the function ended before it could be raised


def checkpoint() -> None:
    """Raise what is due to this thread's handler. Call it where nothing is half done."""
    if _by_thread and (due := _by_thread.get(threading.get_ident())) and due.take():
        raise due.kind


def on_signal(number: int, frame: FrameType | None) -> None:
    """For the main thread, where a signal also ends a sleep or a read."""
    if _is_in_the_app(frame):
        checkpoint()


def _let_it_land() -> None:
    """Python raises a thrown exception as it enters any function."""


def _is_in_the_app(top: FrameType | None) -> bool:
    frame = top
    while frame and str(frame.f_globals.get("__name__")).partition(".")[0] not in OUR_PACKAGES:
        frame = frame.f_back
    return frame is not None and frame is not top and frame.f_code is call_app.__code__
