"""Ends the command's process in good time."""

import atexit
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

from supervisor.ipc import exit_hooks
from workers import config
from workers.core.errors import WorkqueueError

_PATIENCE_WITH_THREADS = 0.3
_LEAST_TIME_FOR_HOOKS = 1.0


def exit_with(status: int) -> None:
    """Python would wait for ever for a thread that the app started on import, or for its hooks."""

    def exit_without_threads() -> None:
        exit_hooks.run_all()
        os._exit(status)

    if sum(not thread.daemon for thread in threading.enumerate()) > 1:
        # The last hook to be registered runs first, as soon as the threads have ended.
        atexit.register(_after(_PATIENCE_WITH_THREADS, exit_without_threads).cancel)
    with suppress(WorkqueueError, RuntimeError):  # bad settings, or no thread to spare
        _after(max(config.current().drain_timeout, _LEAST_TIME_FOR_HOOKS), lambda: os._exit(status))
    sys.exit(status)


def _after(seconds: float, call: Callable[[], object]) -> threading.Timer:
    timer = threading.Timer(seconds, call)
    timer.daemon = True
    timer.start()
    return timer
