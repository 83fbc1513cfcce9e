"""Sends finished leases' settlements to Redis in batches, and counts them."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from workers.broker.leases import LeaseStore
from workers.broker.settle.settling import Result, Settled
from workers.core import settlement
from workers.core.clock import monotonic
from workers.core.errors import ConfigurationError, WorkqueueError
from workers.core.settlement import ACK, Outcome, Settlement
from workers.engine.context import WorkerContext
from workers.engine.delivery import Delivery
from workers.engine.held import HeldLeases
from workers.engine.stats import record_settled
from workers.engine.waiting_acks import WaitingAcks
from workers.redis.connection import ReplyTooLargeError
from workers.redis.pipelining import Exchange

log = logging.getLogger(__name__)


@dataclass
class Completer:
    """For the dispatcher's thread alone."""

    _context: WorkerContext
    _held: HeldLeases
    _store: LeaseStore
    _rewrite: Callable[[Delivery, Settlement], Settlement] | None

    def __post_init__(self) -> None:
        self.settled = 0
        self.is_giving_back = False
        self.without_room = WaitingAcks()
        self._unsent: list[Delivery] = []
        self._in_flight = 0
        self._maybe_applied: set[Delivery] = set()
        self._uncounted: defaultdict[Outcome, list[Delivery]] = defaultdict(list)
        # The queues whose `max_running` counts the leases here, and those that count the entries.
        key, group = self._context.consumer.key, self._context.consumer.limit_group
        self._limited_by_leases = [key] if self._context.options.max_running else []
        self._limited_by_entries = [*group[:1]] if key in group[1:] else []

    @property
    def waiting(self) -> int:
        return len(self._unsent) + self._in_flight + len(self._held.finished)

    @property
    def unsettled(self) -> int:
        """How many leases have finished, whether or not they can be settled yet."""
        return self.waiting + len(self.without_room)

    def collect(self) -> list[float]:
        """Take what has finished, to be flushed. Returns how long each run held its slot."""
        finished = self._held.finished
        new = [finished.popleft() for _ in range(len(finished))]
        if self._rewrite:
            for lease in new:
                lease.settlement = lease.settlement and self._rewrite(lease, lease.settlement)
        self._unsent += self.without_room.take_due() + new
        ran = [lease.ended_at - lease.started_at for lease in new if lease.started_at]
        self.is_giving_back |= len(ran) < len(new)
        return ran

    def flush(self) -> Exchange[float]:
        """Returns when one of the messages is due again. After a raise, all are sent again."""
        if not (leases := self._unsent):
            return math.inf
        acks = [
            each
            for each in leases
            if each.settlement is ACK and each.is_plain and each.acks_in_bulk
        ]
        plain = [lease.entry for lease in acks]
        others = [
            (lease, lease.settlement)
            for lease in (leases if len(acks) < len(leases) else ())
            if lease.settlement
            and not (lease.settlement is ACK and lease.is_plain and lease.acks_in_bulk)
        ]
        requests = [lease.settle_request(how) for lease, how in others]
        any_ends = acks or any(how.action != "wait" for _, how in others)
        wake = self._limited_by_leases + (self._limited_by_entries if any_ends else [])
        self._unsent = []
        self._in_flight += len(leases)
        try:
            settled = yield from self._store.settling(plain, requests, wake)
        except WorkqueueError as error:
            self._unsent[:0] = leases
            self._maybe_applied.update(lease for lease in leases if not lease.lost)
            if not isinstance(error, ReplyTooLargeError):
                raise
            self._context.wakeup.wake()  # the replies were dropped along with a claim's
            return math.inf
        finally:
            self._in_flight -= len(leases)
        self.is_giving_back, held = False, self._held.all
        for lease in leases:
            del held[lease.entry]
        self._note_acks(acks, settled)
        next_due, fault = self._note_others(others, settled.results)
        if self._maybe_applied:
            self._maybe_applied.difference_update(leases)
        if fault:
            raise ConfigurationError(f"Redis refuses to put a message back: {fault}")
        return 0 if settled.should_poll else next_due

    def count(self, clock_offset: float) -> None:
        """Record what has been settled since the last call. It does not touch Redis."""
        for outcome, leases in self._uncounted.items():
            self.settled += len(leases)
            if leases:
                self._context.condition.settled(outcome, len(leases))
                record_settled(self._context.metrics, outcome, leases, clock_offset)
        self._uncounted.clear()

    def _note_acks(self, acks: list[Delivery], settled: Settled) -> None:
        if left := settled.left:
            for lease in (each for each in acks if each.entry in left):
                lease.acks_in_bulk = False
                self._send_again(lease, ACK)
            acks = [lease for lease in acks if lease.entry not in left]
        if refused := settled.refused:
            acks = [lease for lease in acks if lease.entry not in refused or self._stands(lease)]
        self._uncounted["processed"] += acks

    def _note_others(
        self, sent: list[tuple[Delivery, Settlement]], results: list[Result]
    ) -> tuple[float, str | None]:
        """Returns when one is due again, and any refusal that is the whole queue's fault."""
        delay, fault = math.inf, None
        for (lease, how), result in zip(sent, results, strict=True):
            if result == b"no_room":
                self._held.all[lease.entry] = lease
                self.without_room.add(lease, lease.settle_request(how).growth)
                self._context.condition.found_no_room(lease.log_fields)
                continue
            if isinstance(result, list) and how.action != "ack":
                # Redis refuses it even as a retry.
                self._held.all[lease.entry], fault = lease, result[0].decode(errors="replace")
                self._unsent.append(lease)
                continue
            if outcome := how.outcome if result == b"done" else self._outcome(lease, how, result):
                self._uncounted[outcome].append(lease)
            if how.action not in ("ack", "park", "expire"):
                delay = min(delay, how.delay)
        return monotonic() + delay, fault

    def _outcome(self, lease: Delivery, how: Settlement, result: Result) -> Outcome | None:
        if isinstance(result, list):
            self._retry_instead(lease, result[0].decode(errors="replace"))
            return None
        if result == b"refused" and not self._stands(lease):
            return None
        if result == b"parked":
            log.error("parked: %s", how.reason_for_log, extra=lease.log_fields)
            return "parked"
        if result.startswith(b"not parked"):
            log.error("%s", result.decode(errors="replace"), extra=lease.log_fields)
            return "errored"
        return "cancelled" if result == b"cancelled" and lease.started_at else how.outcome

    def _stands(self, lease: Delivery) -> bool:
        """Whether an earlier try, whose reply was lost, got through. If not, the lease is lost."""
        if lease in self._maybe_applied and not lease.lost:
            return True
        self._held.mark_lost(lease, "settlement")
        return False

    def _retry_instead(self, lease: Delivery, cause: str) -> None:
        """Redis refused an ack and changed nothing, so this message has failed."""
        error = f"not acknowledged, and no follow-up was stored: {cause}"
        self._send_again(lease, settlement.failure(error, lease.failures + 1, lease.options))
        log.error("%s", error, extra=lease.log_fields)

    def _send_again(self, lease: Delivery, how: Settlement) -> None:
        self._held.all[lease.entry] = lease
        self._held.finish(lease, how, lease.ended_at)
        self._context.wakeup.wake()
