"""What a worker's end says about the messages that it held."""

import math
import signal
from collections.abc import Sequence
from time import monotonic

from supervisor.ipc import messages
from supervisor.parent.worker_handle import Kill, WorkerHandle

# Workers that are reaped within this time of each other may have died of one cause.
_TOGETHER = 1.0


class Deaths:
    def __init__(self) -> None:
        self._last_with_claims_at = -math.inf

    def release_for(
        self, worker: WorkerHandle, status: int, others: Sequence[WorkerHandle], *, is_drain: bool
    ) -> messages.Release:
        """The order for a worker that has just been reaped."""
        had_claims = worker.seat.has_claims
        had_company = monotonic() - self._last_with_claims_at < _TOGETHER or any(
            each.seat.has_claims for each in others
        )
        if had_claims:
            self._last_with_claims_at = monotonic()

        order = messages.Release(worker.name, worker.slot.queue, had_claims=had_claims)
        match worker.killed:
            case None:
                # When memory runs out, the kernel may kill any process, whichever one took it.
                order.is_own = status != -signal.SIGKILL or not had_company
                order.crashed = not (is_drain or worker.outcome)
            case Kill(was_frozen=True):
                order.crashed, order.is_own = not is_drain, False
            case Kill("timeout", requests) if requests:
                order.requests = requests
            case Kill("timeout", sole_run=run) if run:
                order.timed_out = run
            case Kill("timeout"):  # any of several may be the cause
                order.crashed = True
            case Kill("stall", requests):
                order.crashed, order.requests = not is_drain, requests
        return order
