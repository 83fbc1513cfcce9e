"""Sends finished leases' settlements to Redis in batches, and counts them."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic
from typing import NamedTuple

from workers.core import settlement
from workers.core.errors import ConfigurationError
from workers.core.settlement import ACK, Outcome, Settlement
from workers.engine.context import WorkerContext
from workers.engine.delivery import Delivery
from workers.engine.held import HeldLeases
from workers.engine.stats import record_settled
from workers.store.leases import LeaseStore
from workers.store.settling import Result

log = logging.getLogger(__name__)


class Flushed(NamedTuple):
    """`ran` leases held their slots for `seconds` in all. One is due again at `next_due`."""

    ran: int
    seconds: float
    next_due: float


@dataclass
class Completer:
    """For the dispatcher's thread alone."""

    _context: WorkerContext
    _held: HeldLeases
    _store: LeaseStore
    _rewrite: Callable[[Delivery, Settlement], Settlement] | None

    def __post_init__(self) -> None:
        self.settled = 0
        self._unsent: list[Delivery] = []
        self._maybe_applied: set[Delivery] = set()
        # The queues whose `max_running` a settlement here makes room under.
        key, group = self._context.consumer.key, self._context.consumer.limit_group
        self._wake = [*group[:1]] if key in group[1:] else []
        self._wake += [key] if self._context.options.max_running else []

    @property
    def waiting(self) -> int:
        return len(self._unsent) + len(self._held.finished)

    def flush(self, clock_offset: float) -> Flushed | None:
        """If this raises, the next call sends the same settlements again."""
        finished, leases = self._held.finished, self._unsent
        new = [finished.popleft() for _ in range(len(finished))]
        if self._rewrite:
            for lease in new:
                lease.settlement = lease.settlement and self._rewrite(lease, lease.settlement)
        leases += new
        if not leases:
            return None
        acks = [lease for lease in leases if lease.settlement is ACK and lease.is_plain]
        others = [
            (lease, lease.settlement)
            for lease in (leases if len(acks) < len(leases) else ())
            if lease.settlement and not (lease.settlement is ACK and lease.is_plain)
        ]
        try:
            refused, cancelled, results, should_poll = self._store.settle(
                [lease.entry for lease in acks],
                [lease.settle_request(how) for lease, how in others],
                self._wake,
            )
        except Exception:
            self._maybe_applied.update(lease for lease in leases if not lease.lost)
            raise
        # What Redis refuses even as a retry is a fault of the whole queue, and is sent again.
        stuck = {
            lease: result[0].decode(errors="replace")
            for (lease, how), result in zip(others, results, strict=True)
            if isinstance(result, list) and how.action not in ("ack", "park", "invalid")
        }
        self._unsent = list(stuck)
        held = self._held.all
        for lease in leases:
            if lease not in stuck:
                del held[lease.entry]

        if cancelled:  # the bulk ack leaves these alone, since they have more to clear up
            for lease in (each for each in acks if each.entry in cancelled):
                lease.is_plain = False
                self._send_again(lease, ACK)
            acks = [lease for lease in acks if lease.entry not in cancelled]

        by_outcome: defaultdict[Outcome, list[Delivery]] = defaultdict(list)
        by_outcome["processed"] = (
            [lease for lease in acks if lease.entry not in refused or self._stands(lease)]
            if refused
            else acks
        )
        next_due = 0 if should_poll else math.inf
        for (lease, how), result in zip(others, results, strict=True):
            if lease in stuck:
                continue
            if outcome := self._outcome(lease, how, result):
                by_outcome[outcome].append(lease)
            if how.action not in ("ack", "park", "expire"):
                next_due = min(next_due, monotonic() + how.delay)
        self._maybe_applied.clear()
        self._count(by_outcome, clock_offset)
        for cause in stuck.values():
            raise ConfigurationError(f"Redis refuses to put a message back: {cause}")
        ran = [lease.ended_at - lease.started_at for lease in leases if lease.started_at]
        return Flushed(len(ran), sum(ran), next_due)

    def _outcome(self, lease: Delivery, how: Settlement, result: Result) -> Outcome | None:
        if isinstance(result, list):
            self._retry_instead(lease, how, result[0].decode(errors="replace"))
            return None
        if result == b"refused" and not self._stands(lease):
            return None
        if result == b"parked":
            log.error("parked: %s", how.reason, extra=lease.log_fields)
            return "parked"
        return "cancelled" if result == b"cancelled" and lease.started_at else how.outcome

    def _stands(self, lease: Delivery) -> bool:
        """Whether a refusal only means that an earlier try, whose reply was lost, got through."""
        if lease in self._maybe_applied and not lease.lost:
            return True
        self._held.mark_lost(lease, "settlement")
        return False

    def _retry_instead(self, lease: Delivery, how: Settlement, cause: str) -> None:
        """Redis refused an ack or a parking and changed nothing, so this message has failed."""
        options = lease.options
        if how.action == "ack":
            error = f"not acknowledged, and no follow-up was stored: {cause}"
            instead = settlement.failure(error, lease.failures + 1, options)
        else:
            error = f"not parked, and will be tried again: {cause}"
            instead = Settlement(
                "wait", "errored", options.visibility_timeout, error=how.error, cause=how.cause
            )
        self._send_again(lease, instead)
        log.error("%s", error, extra=lease.log_fields)

    def _send_again(self, lease: Delivery, how: Settlement) -> None:
        self._held.all[lease.entry] = lease
        self._held.finish(lease, how, lease.ended_at)
        self._context.wakeup.wake()

    def _count(self, by_outcome: dict[Outcome, list[Delivery]], clock_offset: float) -> None:
        for outcome, leases in by_outcome.items():
            self.settled += len(leases)
            if leases:
                self._context.condition.settled(outcome, len(leases))
                record_settled(self._context.metrics, outcome, leases, clock_offset)
