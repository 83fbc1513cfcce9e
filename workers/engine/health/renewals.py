"""What the heartbeat does for one queue: it renews leases, sends progress and learns of cancels."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from workers.broker.leases import LeaseStore
from workers.core.clock import monotonic
from workers.core.errors import WorkqueueError
from workers.engine.shared.context import WorkerContext
from workers.engine.shared.run import Run
from workers.engine.source.cancels import Cancels
from workers.engine.source.held import HeldLeases
from workers.telemetry import catalogue

# Just under two of the watchdog's turns, which keeps both kinds of news within a second.
_BETWEEN_CHECK_INS = 0.45


@dataclass(eq=False)
class Renewals:
    """For the heartbeat's thread, but for the two requests."""

    context: WorkerContext
    store: LeaseStore
    _held: HeldLeases
    _cancels: Cancels
    _interrupt: Callable[[Run], None]

    def __post_init__(self) -> None:
        self.is_hurried = False
        self._wants_check_in = False
        self._checked_in_at = 0.0
        self._sent_progress: set[tuple[bytes, int, bytes]] = set()

    @property
    def has_leases(self) -> bool:
        return bool(self._held.all)

    def request_renewal(self) -> None:
        self.is_hurried = True
        self.context.wakeup.rescheduled.set()

    def request_check_in(self) -> None:
        """Have it send progress and look for cancels. A full worker reads nothing else."""
        if not self._wants_check_in and monotonic() >= self._checked_in_at + _BETWEEN_CHECK_INS:
            self._wants_check_in = True
            self.context.wakeup.rescheduled.set()

    def check_in_if_asked(self) -> None:
        if self._wants_check_in or self._cancels.is_asked:
            self._check_in()

    def record(self) -> dict[str, object]:
        return self._held.worker_record() | self.context.condition.record()

    def renew(self, of_the_worker: Mapping[str, object]) -> None:
        began, runs = monotonic(), [run for run in self._held.snapshot() if not run.is_lost]
        if self.context.worker.failstop.has_failed:  # nothing may be left to start or settle others
            runs = [run for run in runs if run.is_at_work]
        counts = {run.message.entry: run.message.count for run in runs}
        refused = self.store.renew({**self.record(), **of_the_worker}, counts)
        self._held.note_renewal(runs, refused, began)
        self.renewed(began)

    def renewed(self, asked_at: float) -> None:
        self.context.renewed_at = asked_at
        self.context.metrics.observe(catalogue.RENEWAL, [monotonic() - asked_at])

    def _check_in(self) -> None:
        self._checked_in_at = monotonic()
        self._wants_check_in = self._cancels.is_asked = False
        runs = {run.message.entry: run for run in self._held.snapshot() if run.is_at_work}
        progress = {
            (entry, run.message.count, value)
            for entry, run in runs.items()
            if (value := run.progress)
        }
        try:
            cancelled = self.store.check_in(list(progress - self._sent_progress))
            own = {entry: runs[entry] for entry in cancelled & runs.keys()}
            forced = self.store.forced() if any(not run.is_forced for run in own.values()) else ()
        except WorkqueueError:  # the next renewal reports an outage
            self._cancels.answer(None, self._checked_in_at)
            return
        self._cancels.answer(cancelled, self._checked_in_at)
        for entry, run in own.items():
            was_cancelled, run.cancelled = run.cancelled, True
            run.is_forced |= entry in forced
            if not was_cancelled:
                self._interrupt(run)
        self._sent_progress = progress
