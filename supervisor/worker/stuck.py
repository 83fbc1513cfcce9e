"""Has the supervisor kill a worker in which the app's code does not return."""

from collections.abc import Callable

from supervisor.ipc import messages
from supervisor.worker.reporter import Reporter
from workers.core.clock import monotonic
from workers.engine.engine import Engine
from workers.telemetry import log_writer

_TIME_FOR_LAST_RENEWAL = 0.5
_TIME_FOR_LAST_EVENTS = 1.0


class StuckWatch:
    """A thread ends only with its process, so that goes once the neighbours have finished.

    Until a successor is ready, the worker goes on with its other slots.
    """

    def __init__(
        self, engine: Engine, reporter: Reporter, flush_events: Callable[[float], None]
    ) -> None:
        self._engine = engine
        self._reporter = reporter
        self._flush_events = flush_events
        self._last_renewal_asked_at: float | None = None

    def check(self) -> None:
        reporter = self._reporter
        if stuck := self._engine.stuck():
            reporter.say_once(messages.Retiring(stuck.cause))
        if stuck and not stuck.has_neighbours:
            self._engine.close(is_recycling=True)
            stuck = self._engine.stuck()  # again, now that nothing more can start
        if not stuck or stuck.has_neighbours:
            self._last_renewal_asked_at = None
        elif not self._awaits_last_renewal():
            if not reporter.has_said(messages.Stuck):
                self._engine.count_expired_leases()
                self._flush_events(_TIME_FOR_LAST_EVENTS)
            reporter.report()
            log_writer.flush(0.1)
            reporter.say_once(messages.Stuck(stuck.cause, stuck.requests))

    def _awaits_last_renewal(self) -> bool:
        """It tells Redis which handlers timed out, so that they count even if no release comes."""
        if (asked_at := self._last_renewal_asked_at) is None:
            asked_at = self._last_renewal_asked_at = monotonic()
            self._engine.renew_now()
        is_renewed = all(each.renewed_at >= asked_at for each in self._engine.stats().values())
        return not is_renewed and monotonic() < asked_at + _TIME_FOR_LAST_RENEWAL
