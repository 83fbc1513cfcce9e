"""Logs the app's failures: each distinct traceback in full, and a repeat on one line."""

import logging
from collections.abc import Callable, Mapping
from functools import partial

from workers.core import tracebacks
from workers.core.clock import monotonic
from workers.core.current import running_lease
from workers.telemetry import log_writer

log = logging.getLogger(__name__)

# After this long a traceback is given again, so that any stretch of the log has it.
_REMEMBERED_FOR = 600
_MOST_REMEMBERED = 1000

# Error trackers. Each is given every failure, with its log fields and its lease, if any.
reporters: list[Callable[[BaseException, Mapping[str, str], object], None]] = []


def report(error: BaseException, fields: Mapping[str, str], lease: object) -> None:
    for reporter in reporters:
        log_writer.call(partial(reporter, error, fields, lease))


class FailureLog:
    """For any thread."""

    def __init__(self) -> None:
        self._logged_at: dict[int, float] = {}

    def add(
        self,
        event: str,
        error: BaseException,
        fields: Mapping[str, str],
        text: str = "",
        about: str = "",
    ) -> None:
        """`text` is the error's description, if known. `about` begins the line, and may differ."""
        lease = running_lease.get()
        if not getattr(lease, "is_overdue", False):  # or the watchdog has reported this run
            report(error, fields, lease)
        text, now = text or tracebacks.describe(error), monotonic()
        signature = hash((event, tracebacks.signature(text)))
        event = about + event
        if now - self._logged_at.get(signature, -_REMEMBERED_FOR) < _REMEMBERED_FOR:
            log.error("%s as before: %s", event, tracebacks.summary(text), extra=fields)
            return
        if len(self._logged_at) >= _MOST_REMEMBERED:
            self._logged_at.clear()
        self._logged_at[signature] = now
        if not tracebacks.is_whole(text):
            log.error("%s\n%s", event, text, extra=fields)
        else:
            exc_info = type(error), error, tracebacks.app_frames(error)
            log.error("%s", event, exc_info=exc_info, extra=fields)
