"""Sends finished leases' settlements to Redis in batches, and counts them."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from workers.broker.leases import LeaseStore
from workers.broker.settle.requests import SettleRequest
from workers.broker.settle.settling import Result, Settled
from workers.core.clock import monotonic
from workers.core.errors import ConfigurationError, WorkqueueError
from workers.core.settlement import ACK, Outcome, Settlement
from workers.engine.execution.counting import record_settled, tally_finished, tally_refused_ack
from workers.engine.execution.failures import charge
from workers.engine.execution.waiting_acks import WaitingAcks
from workers.engine.shared.context import WorkerContext
from workers.engine.shared.requests import is_plain_ack, settle_request
from workers.engine.shared.run import Run
from workers.engine.source.held import HeldLeases
from workers.features.figures.tally import Tally
from workers.features.limits.freed import freeing
from workers.redis.connection import ReplyTooLargeError
from workers.redis.pipelining import Exchange

log = logging.getLogger(__name__)


@dataclass
class Completer:
    """For the dispatcher's thread alone."""

    _context: WorkerContext
    _held: HeldLeases
    _store: LeaseStore
    _rewrite: Callable[[Run, Settlement], Settlement] | None

    def __post_init__(self) -> None:
        self.settled = 0
        self.plain_acks_in_flight = 0
        self.is_giving_back = False
        self.without_room = WaitingAcks()
        self._unsent: list[Run] = []
        self._in_flight = 0
        self._maybe_applied: set[Run] = set()
        self._uncounted: defaultdict[Outcome, list[Run]] = defaultdict(list)
        self._sent_again: set[Run] = set()  # they are in the tally already
        context = self._context
        self.tally = Tally(
            context.consumer.key, context.worker.name, context.options.visibility_timeout
        )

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
            for run in new:
                run.settlement = run.settlement and self._rewrite(run, run.settlement)
        self._unsent += self.without_room.take_due() + new
        ran = [run.finished_at - run.started_at for run in new if run.started_at]
        self._add_to_tally(new)
        self.is_giving_back |= len(ran) < len(new)
        return ran

    def flush(self) -> Exchange[float]:
        """Returns when one of the messages is due again. After a raise, all are sent again."""
        if not (runs := self._unsent):
            return math.inf
        acks: list[Run] = []
        others: dict[Run, SettleRequest] = {}
        for run in runs:
            if is_plain_ack(run):
                acks.append(run)
            elif run.settlement:
                others[run] = settle_request(run, run.settlement)
        plain, requests = [run.message.entry for run in acks], list(others.values())
        freed = freeing(
            self._context.consumer.key,
            self._context.consumer.limit_group,
            has_limit=bool(self._context.options.max_running),
            any_ends=bool(acks) or any(each.settlement.action != "wait" for each in requests),
        )
        self._unsent = []
        self._in_flight, self.plain_acks_in_flight = len(runs), len(acks)
        try:
            settled = yield from self._store.settling(plain, requests, freed)
        except WorkqueueError as error:
            self._unsent[:0] = runs
            self._maybe_applied.update(run for run in runs if not run.may_be_lost)
            if not isinstance(error, ReplyTooLargeError):
                raise
            self._context.wakeup.wake()  # the replies were dropped along with a claim's
            return math.inf
        finally:
            self._in_flight = self.plain_acks_in_flight = 0
        self.tally.warn_if_refused()
        self.is_giving_back, held = False, self._held.all
        for run in runs:
            del held[run.message.entry]
        self._note_acks(acks, settled)
        next_due, fault = self._note_others(others, settled.results)
        if self._maybe_applied:
            self._maybe_applied.difference_update(runs)
        if fault:
            raise ConfigurationError(f"Redis refuses to put a message back: {fault}")
        return 0 if settled.should_poll else next_due

    def count(self, clock_offset: float) -> None:
        """Record what has been settled since the last call. It does not touch Redis."""
        for outcome, runs in self._uncounted.items():
            self.settled += len(runs)
            if runs:
                self._context.condition.settled(outcome, len(runs))
                record_settled(self._context.metrics, outcome, runs, clock_offset)
        self._uncounted.clear()

    def _add_to_tally(self, runs: list[Run]) -> None:
        if again := self._sent_again and self._sent_again.intersection(runs):
            runs = [run for run in runs if run not in again]
            self._sent_again -= again
        if runs:
            tally_finished(self.tally, runs)

    def _note_acks(self, acks: list[Run], settled: Settled) -> None:
        if left := settled.left:
            for run in (each for each in acks if each.message.entry in left):
                run.note_more_in_redis()
                self._send_again(run, ACK)
            acks = [run for run in acks if run.message.entry not in left]
        if refused := settled.refused:
            acks = [run for run in acks if run.message.entry not in refused or self._stands(run)]
        self._uncounted["processed"] += acks

    def _note_others(
        self, sent: dict[Run, SettleRequest], results: list[Result]
    ) -> tuple[float, str | None]:
        """Returns when one is due again, and any refusal that is the whole queue's fault."""
        delay, fault, processed = math.inf, None, self._uncounted["processed"]
        for (run, request), result in zip(sent.items(), results, strict=True):
            how = request.settlement
            if how is ACK and result == b"done":
                processed.append(run)
                continue
            if result == b"no_room":
                self._held.all[run.message.entry] = run
                self.without_room.add(run, max(0, request.stores - request.size))
                self._context.condition.found_no_room(run.log_fields)
                continue
            if isinstance(result, list) and how.action != "ack":
                # Redis refuses it even as a retry.
                self._held.all[run.message.entry], fault = run, result[0].decode(errors="replace")
                self._unsent.append(run)
                continue
            if outcome := how.outcome if result == b"done" else self._outcome(run, how, result):
                self._uncounted[outcome].append(run)
            if how.action not in ("ack", "park", "expire"):
                delay = min(delay, how.delay)
        return monotonic() + delay, fault

    def _outcome(self, run: Run, how: Settlement, result: Result) -> Outcome | None:
        if isinstance(result, list):
            self._retry_instead(run, result[0].decode(errors="replace"))
            return None
        if result == b"refused" and not self._stands(run):
            return None
        if result == b"parked":
            log.error("parked: %s", how.reason_for_log, extra=run.log_fields)
            return "parked"
        if result.startswith(b"not parked"):
            log.error("%s", result.decode(errors="replace"), extra=run.log_fields)
            return "errored"
        return "cancelled" if result == b"cancelled" and run.started_at else how.outcome

    def _stands(self, run: Run) -> bool:
        """Whether an earlier try, whose reply was lost, got through. If not, the lease is lost."""
        if run in self._maybe_applied and not run.may_be_lost:
            return True
        self._held.mark_lost(run, "Redis refused its settlement")
        return False

    def _retry_instead(self, run: Run, cause: str) -> None:
        """Redis refused an ack and changed nothing, so this message has failed."""
        error = f"not acknowledged, and no follow-up was stored: {cause}"
        tally_refused_ack(self.tally, run)
        self._send_again(run, charge(error, run.message.failures, run.options))
        log.error("%s", error, extra=run.log_fields)

    def _send_again(self, run: Run, how: Settlement) -> None:
        self._sent_again.add(run)
        self._held.all[run.message.entry] = run
        self._held.finish(run, how, run.finished_at)
        self._context.wakeup.wake()
