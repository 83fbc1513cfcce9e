"""Puts messages on a queue, and takes waiting ones off."""

from workers.broker.enqueue.batches import adding, id_in
from workers.broker.pooled import Pooled
from workers.broker.settle.cancelling import Cancel, outwait_start
from workers.core.clock import monotonic
from workers.core.envelope import Envelope
from workers.core.errors import ReplyLostError
from workers.core.units import to_millis
from workers.redis.connection import unless_refused

_MAY_BE_ENQUEUED = (
    "The message may have been enqueued, and was not sent again. "
    "With dedup= and dedup_for=, or with id= and keep_result=, enqueueing it again is safe."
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
        force: bool = False,
        task: str | None = None,
        keep: float | None = None,
    ) -> bool:
        """`keep` is how long its final state is kept, if the message does not say."""
        millis = to_millis(keep) if keep else None
        cancel = Cancel(id=message_id, running=running, force=force, task=task, keep=millis)
        asked_at = monotonic()
        outcome = self.call(cancel.on(self.keys, group))
        if outcome == b"claimed":
            outwait_start(asked_at)
        return bool(outcome)
