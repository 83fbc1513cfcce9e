"""What a worker's end says about the messages that it held, and what operators are told of it."""

import signal
from collections.abc import Sequence

from supervisor.ipc import messages
from supervisor.ipc.children import explain_exit
from supervisor.parent.worker_handle import Kill, WorkerHandle
from workers.broker.recover.recovering import Exit
from workers.core import tracebacks
from workers.core.clock import monotonic
from workers.core.text import storable

# Workers that are reaped within this time of each other may have died of one cause.
_TOGETHER = 1.0


def releases_for(
    worker: WorkerHandle, status: int, others: Sequence[WorkerHandle], *, is_drain: bool
) -> list[messages.Release]:
    """The orders for a worker that has just been reaped, one for each of its queues."""
    now, had_claims = monotonic(), worker.seat.has_claims
    at_work = [each for each in others if each.seat.has_claims]
    had_company = bool(at_work) or now - worker.lost_company_at < _TOGETHER
    for each in at_work if had_claims else ():
        each.lost_company_at = now

    ended = None if is_drain else _exit_of(worker, status)
    orders = [
        messages.Release(worker.name, key, had_claims=had_claims, ended=ended)
        for key in worker.queues
    ]
    for order in orders:
        match worker.killed:
            case None:
                # When memory runs out, the kernel may kill any process, whichever one took it.
                order.is_own = status != -signal.SIGKILL or not had_company
                order.crashed = not (is_drain or worker.outcome)
            case Kill(is_forced=True):
                pass
            case Kill(was_frozen=True):
                order.crashed, order.is_own = not is_drain, False
            case Kill("timeout", requests) if requests:
                order.requests = requests.get(order.queue, ())
            case Kill("timeout", sole_run=(queue, entry, count)):
                order.timed_out = (entry, count) if queue == order.queue else None
            case Kill("timeout"):  # any of several may be the cause
                order.crashed = True
            case Kill("stall", requests):
                order.crashed, order.requests = not is_drain, requests.get(order.queue, ())
    return orders


def news_of_failed_boot(worker: WorkerHandle, cause: str) -> list[messages.Release]:
    """It holds nothing, so these orders only tell `status` why its queues have no worker."""
    how = f"failed to boot ({storable(tracebacks.summary(cause))})"
    ended = Exit("boot", worker.child.pid, how)
    return [messages.Release(worker.name, key, ended=ended) for key in worker.queues]


def _exit_of(worker: WorkerHandle, status: int) -> Exit | None:
    """A kill for a timeout or a cancel is none: that shows in its message."""
    if not worker.killed:
        return Exit("crash", worker.child.pid, explain_exit(status))
    if worker.killed.cause == "stall":
        return Exit("stall", worker.child.pid, "had stopped responding, and was killed")
    return None
