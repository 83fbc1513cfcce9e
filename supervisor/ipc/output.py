"""Writes to standard output and error, without ever waiting for long."""

import logging
import os
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import suppress

from workers.core.threads import call_aside

_PATIENCE, _PATIENCE_WHILE_BLOCKED = 0.5, 0.005


class _TimeUp(BaseException):
    """Not an Exception, which `logging` would catch."""


class TimedWriter:
    """A log writer for the supervisor, which may have no thread: an alarm ends a blocked write."""

    def __init__(self) -> None:
        self._is_blocked = False

    def __call__(self, write: Callable[[], None]) -> bool:
        if threading.current_thread() is not threading.main_thread():  # one that the app started
            write()
            return True
        patience = _PATIENCE_WHILE_BLOCKED if self._is_blocked else _PATIENCE
        self._is_blocked = not _call_within(patience, write)
        if self._is_blocked:
            _discard_buffered()
        return not self._is_blocked


def flush_at_exit() -> None:
    for flush in (logging.shutdown, sys.stdout.flush, sys.stderr.flush):
        if threading.current_thread() is threading.main_thread():
            _call_within(_PATIENCE / 2, flush)
        else:  # where no alarm can be set
            wait([call_aside(flush, "flush")], _PATIENCE / 2)


def _call_within(seconds: float, call: Callable[[], object]) -> bool:
    is_calling = True

    def time_up(*_: object) -> None:
        if is_calling:
            raise _TimeUp

    usual = signal.signal(signal.SIGALRM, time_up)
    try:
        try:
            # It repeats, since an alarm that comes just before a write begins does not end it.
            signal.setitimer(signal.ITIMER_REAL, seconds, seconds)
            with suppress(Exception):
                call()
        finally:
            is_calling = False
    except _TimeUp:
        return False
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, usual)
    return True


def _discard_buffered() -> None:
    """What an interrupted write left in a buffer would block the next fork, and the exit."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, AttributeError), open(os.devnull, "wb") as nowhere:
            kept = os.dup(stream.fileno())
            os.dup2(nowhere.fileno(), stream.fileno())
            stream.flush()
            os.dup2(kept, stream.fileno())
            os.close(kept)
