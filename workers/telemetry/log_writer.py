"""Keeps a blocked log from blocking us.

Standard error blocks when nobody reads it, and the app's log handlers may hang or raise. So in a
worker or a supervisor our own records reach the handlers only through a writer with a time limit.
"""

import contextvars
import logging
import os
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import TypeAlias

from workers.telemetry.logs import is_ours, name_subject

# It is given a function that hands one record to the handlers, and says whether it took it on.
Writer: TypeAlias = Callable[[Callable[[], None]], bool]

log = logging.getLogger(__name__)

_PATIENCE = 0.05
_MOST_WAITING = 10_000

_writer: Writer | None = None
_dropped = 0
_loggers_seen = 0
_is_writing = contextvars.ContextVar("is_writing", default=False)


class ThreadWriter:
    """Writes on a thread. Callers wait for it, unless it has fallen behind."""

    def __init__(self) -> None:
        self._jobs: queue.Queue[tuple[Callable[[], None], threading.Event]]
        self._jobs = queue.Queue(_MOST_WAITING)
        self._is_behind = False
        threading.Thread(target=self._run, name="workqueue-log", daemon=True).start()

    def __call__(self, write: Callable[[], None]) -> bool:
        try:
            done = self._submit(write)
        except queue.Full:
            return False
        if not (self._is_behind or done.wait(_PATIENCE)):
            self._is_behind = True
        return True

    def flush(self, timeout: float) -> None:
        with suppress(queue.Full):
            self._submit(lambda: None).wait(timeout)

    def _submit(self, write: Callable[[], None]) -> threading.Event:
        done = threading.Event()
        self._jobs.put_nowait((write, done))
        return done

    def _run(self) -> None:
        while True:
            write, done = self._jobs.get()
            with suppress(BaseException):
                write()
            self._is_behind &= not self._jobs.empty()
            done.set()


def install(writer: Writer | None = None) -> None:
    """Use this writer from now on or, without one, a thread unless there is a writer already."""
    global _writer, _loggers_seen
    _writer = writer or _writer or ThreadWriter()
    # Only the new ones, or a forked child would copy every page that holds a logger.
    loggers = logging.root.manager.loggerDict
    seen, _loggers_seen = _loggers_seen, len(loggers)
    for name, logger in list(islice(reversed(loggers.items()), max(len(loggers) - seen, 0))):
        if isinstance(logger, logging.Logger) and is_ours(name):
            logger.addFilter(_divert)


def call(job: Callable[[], None]) -> None:
    """Run other code of the app's that reports, under the same time limit as its log handlers."""
    if _writer:
        _writer(partial(contextvars.copy_context().run, job))


def flush(timeout: float = 0.5) -> None:
    if isinstance(_writer, ThreadWriter):
        _writer.flush(timeout)


def _divert(record: logging.LogRecord) -> bool:
    global _dropped
    if _writer is None or _is_writing.get():
        return True
    # Handlers read the lease, the trace and the like from context variables.
    variables = contextvars.copy_context()
    if not _writer(lambda: variables.run(_write, record)):
        _dropped += 1
    return False


def _write(record: logging.LogRecord) -> None:
    global _dropped
    _is_writing.set(True)
    if _dropped:
        log.warning("%d log record(s) were dropped, since the log was blocked", _dropped)
        _dropped = 0
    name_subject(record)
    logging.getLogger(record.name).handle(record)


def _forget_writer() -> None:
    global _writer, _dropped
    _writer, _dropped = None, 0


os.register_at_fork(after_in_child=_forget_writer)
