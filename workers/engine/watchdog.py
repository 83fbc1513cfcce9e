"""Watches for handlers that are slow or overdue, and for deferred leases that leaked."""

import logging
import sys
import threading
import traceback
from time import monotonic

from workers.core import settlement
from workers.core.units import format_duration
from workers.engine.context import WorkerContext
from workers.engine.delivery import Delivery
from workers.engine.held import HeldLeases
from workers.engine.runner import Runner
from workers.store.leases import SettleRequest
from workers.telemetry import catalogue

log = logging.getLogger(__name__)

# How long a cancelled async handler has to clean up before it counts as stuck.
_TIME_TO_CANCEL = 2.0


class Watchdog:
    """It has a thread of its own because it calls the app's probes."""

    def __init__(
        self, context: WorkerContext, held: HeldLeases, runner: Runner, *, cancels: bool
    ) -> None:
        self.overdue: dict[Delivery, SettleRequest | None] = {}
        self._runner = runner
        self._held = held
        self._context = context
        self._grace = _TIME_TO_CANCEL if cancels else 0
        self._stopped = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._run, name="workqueue-watchdog", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _run(self) -> None:
        options = self._context.options
        shortest = min(options.warn_timeout, options.max_lease_age, options.timeout or 1, 1)
        while not self._stopped.wait(max(shortest / 4, 0.01)):
            for lease in self._held.snapshot():
                if lease.is_running:
                    self._check_running(lease, monotonic() - lease.started_at)
                elif lease.is_deferred and lease.requested is None:
                    self._check_deferred(lease, monotonic() - lease.returned_at)

    def _check_running(self, lease: Delivery, age: float) -> None:
        options = self._context.options
        if age > options.warn_timeout and not lease.was_reported_slow:
            lease.was_reported_slow = True
            log.warning(
                "slow handler: still running after %s", format_duration(age), extra=lease.log_fields
            )
        if options.timeout and age > options.timeout + self._grace and lease not in self.overdue:
            self.overdue[lease] = self._judge_overdue(lease, options.timeout)

    def _judge_overdue(self, lease: Delivery, timeout: float) -> SettleRequest | None:
        """None leaves it to be sorted out as after a crash."""
        is_to_blame = self._runner.is_to_blame(lease)
        if is_to_blame is False:
            return lease.settle_request(lease.requested or settlement.RELEASE)
        error = (
            f"the handler ran past its timeout of {format_duration(timeout)}, "
            f"stuck at:\n{stack_of(lease.thread)}"
        )
        log.error(error, extra=lease.log_fields)
        if not is_to_blame:
            return None
        lease.is_overdue = True
        failure = settlement.failure(error, lease.failures + 1, self._context.options)
        return lease.settle_request(lease.requested or failure)

    def _check_deferred(self, lease: Delivery, age: float) -> None:
        if age < self._context.options.max_lease_age or _owner_lives(lease):
            return
        if lease.request(settlement.RELEASE):
            lease.is_lost = True
            self._context.metrics.count(catalogue.LEAK)
            log.error(
                "lease leak: deferred %s ago and never settled, so it is given up. "
                "Settle it on every path, or call bind_liveness if the work is just long.",
                format_duration(age),
                extra=lease.log_fields,
            )


def _owner_lives(lease: Delivery) -> bool:
    try:
        return bool(lease.probe and lease.probe())
    except Exception:
        log.exception("the liveness probe raised", extra=lease.log_fields)
        return False


def stack_of(thread: int) -> str:
    frame = sys._current_frames().get(thread)  # noqa: SLF001
    return "".join(traceback.format_stack(frame)).rstrip() if frame else ""
