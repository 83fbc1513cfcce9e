"""Starts a worker's threads. An error that escapes one of them ends the worker."""

import logging
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NoReturn

from workers import integrations
from workers.core.tracebacks import describe
from workers.engine.shared.variables import Variables

log = logging.getLogger(__name__)


class FailStop:
    """A worker that lost a thread would go on renewing leases that nothing works on.

    Each thread starts with the context variables of whoever made the worker.
    """

    def __init__(self, queue: str, on_failure: Callable[[], None]) -> None:
        self.has_failed = False
        self._queue = queue
        self._on_failure = on_failure
        self._variables = Variables.of_caller()

    def start_thread(self, role: str, target: Callable[[], object]) -> threading.Thread:
        job = self.guarded(role, target)
        thread = threading.Thread(target=job, name=f"workqueue-{role}", daemon=True)
        thread.start()
        return thread

    def guarded(self, role: str, target: Callable[[], object]) -> Callable[[], None]:
        """All that a thread of the worker is to do."""

        def run() -> None:
            try:
                target()
                integrations.close_connections()
            except BaseException as error:
                self.fail(role, error)

        return partial(self._variables.copy().run, run)

    def fail(self, role: str, error: BaseException) -> None:
        try:
            fields = {"queue": self._queue}
            log.critical("the worker ends, as its %s failed", role, exc_info=error, extra=fields)
        finally:
            self.has_failed = True
            self._on_failure()


class Forks:
    """A child that the app's code forked must not come back into its copy of the worker."""

    depth = 0

    @classmethod
    def count(cls) -> None:
        cls.depth += 1


def exit_forked_child(error: BaseException | None) -> NoReturn:
    """End as a program would that raised this, or reached its end."""
    status = 1
    with suppress(BaseException):
        code = error.code if isinstance(error, SystemExit) else error and describe(error)
        if code is None or isinstance(code, int):
            status = code or 0
        else:
            print(code, file=sys.stderr)
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(status & 0xFF)


os.register_at_fork(after_in_child=Forks.count)
