"""Calls the app's yes-or-no functions, gates and probes, which may raise anything or hang."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from workers import integrations
from workers.core import tracebacks
from workers.core.clock import monotonic
from workers.core.text import storable
from workers.engine.shared.failstop import Forks, exit_forked_child
from workers.engine.shared.loop import resolved
from workers.telemetry.failure_log import FailureLog


@dataclass(eq=False)
class Call:
    what: str
    log_fields: dict[str, str]
    began_at: float = field(default_factory=monotonic)
    thread: int = field(default_factory=threading.get_ident)
    was_reported_slow: bool = False  # the watchdog writes
    error: str | None = None  # what it raised, on one line


class AppCalls:
    def __init__(self, failures: FailureLog) -> None:
        self.in_progress: set[Call] = set()  # callers write; the watchdog reads a copy
        self._failures = failures
        self._fork_depth = Forks.depth

    def ask(self, call: Call, function: Callable[[], Any]) -> bool:
        """A raise counts as no."""
        self.in_progress.add(call)
        try:
            return self._answered(bool(function()))
        except BaseException as error:
            self._raised(call, error)
            integrations.close_connections()  # a broken one would fail every later call
            return False
        finally:
            self.in_progress.discard(call)

    async def aask(self, call: Call, function: Callable[[], Any]) -> bool:
        self.in_progress.add(call)
        try:
            return self._answered(bool(await resolved(function())))
        except BaseException as error:
            self._raised(call, error)
            await integrations.aclose_connections()
            return False
        finally:
            self.in_progress.discard(call)

    def _answered(self, answer: bool) -> bool:
        if Forks.depth != self._fork_depth:
            exit_forked_child(None)
        return answer

    def _raised(self, call: Call, error: BaseException) -> None:
        if Forks.depth != self._fork_depth:
            exit_forked_child(error)
        text = tracebacks.describe(error)
        call.error = storable(tracebacks.summary(text))
        event = f"{call.what} raised, which counts as false"
        self._failures.add(event, error, call.log_fields, text)
