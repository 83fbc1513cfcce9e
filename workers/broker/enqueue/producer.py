"""Puts messages on a queue, and takes waiting ones off."""

from workers.broker.enqueue.batches import adding, id_in, with_id
from workers.broker.pooled import Pooled
from workers.broker.settle.cancelling import WAS_CLAIMED, outwait_start
from workers.core.clock import monotonic
from workers.core.envelope import Envelope
from workers.core.errors import ReplyLostError
from workers.core.units import to_millis
from workers.redis.connection import unless_refused

_MAY_BE_ENQUEUED = (
    "The message may have been enqueued, and was not sent again. "
    "With dedup= and dedup_for=, enqueueing it again is safe."
)


class Producer(Pooled):
    def add(self, envelope: Envelope) -> str:
        try:
            return id_in(unless_refused(self.enqueue([adding(self.keys, envelope)]))[0])
        except ReplyLostError as error:
            error.add_note(_MAY_BE_ENQUEUED)
            raise

    async def aadd(self, envelope: Envelope) -> str:
        try:
            return id_in(await self.aenqueue(adding(self.keys, envelope)))
        except ReplyLostError as error:
            error.add_note(_MAY_BE_ENQUEUED)
            raise

    def length(self) -> int:
        commands = [("ZCARD", self.keys.prefix + "backlog"), ("XLEN", self.keys.stream)]
        backlog, entries = self.attempt(commands)
        unless_refused([entries])
        # A producer's ACL may allow the stream alone, and it then cannot have made a backlog.
        return int(entries) + (backlog if isinstance(backlog, int) else 0)

    def cancel(
        self,
        group: str,
        message_id: str,
        *,
        running: bool,
        task: str | None = None,
        keep: float | None = None,
    ) -> bool:
        """`keep` is how long its final state is kept, if the message does not say."""
        terms = {"running": running, "task": task, "keep": keep and to_millis(keep)}
        asked_at = monotonic()
        outcome = self.run("cancel", group=group, id=str(message_id), **terms)
        if outcome == WAS_CLAIMED:
            outwait_start(asked_at)
        return bool(outcome)

    def read_schedule(self, name: str, rule: str) -> tuple[int, int, int]:
        """Redis's time, the last tick, and since when `rule` has held: epoch millis, or 0."""
        now, last_tick, rule_since = self.run("schedule_read", name=name, rule=rule)
        return now, last_tick, rule_since

    def adopt_rule(self, name: str, rule: str, since: int, keep: int, *, rewind: bool) -> None:
        self.run("schedule_adopt", name=name, rule=rule, since=since, keep=keep, rewind=rewind)

    def tick(
        self, name: str, rule: str, due: int, through: int, keep: int, envelope: Envelope
    ) -> None:
        """Enqueue one message for the ticks from `due` to `through`, once for the whole fleet."""
        times = {"due": due, "through": through, "keep": keep}
        self.store(
            "schedule_tick",
            *envelope.fields,
            name=name,
            rule=rule,
            terms=with_id(envelope.terms),
            **times,
        )
