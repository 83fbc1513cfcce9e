"""Puts messages on a queue, and takes waiting ones off."""

import itertools
import secrets
import time
from collections.abc import Iterator, Sequence

from workers.core.envelope import Envelope, Terms
from workers.core.errors import ReplyLostError
from workers.core.units import to_millis
from workers.store.connection import unless_refused
from workers.store.pool import Pooled
from workers.store.scripts import Command, script

_WAITS_OUTSIDE = {"delay", "at", "backlog"}
_sequence = itertools.count()


class Producer(Pooled):
    def add(self, envelope: Envelope) -> str:
        try:
            message_id: bytes = self.call(self.adding(envelope))
        except ReplyLostError as error:
            error.add_note(
                "The message may have been enqueued, and was not sent again. "
                "With dedup= and dedup_for=, enqueueing it again is safe."
            )
            raise
        return message_id.decode()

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
        return bool(self.run("cancel", group=group, id=str(message_id), **terms))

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
        self.run(
            "schedule_tick",
            *envelope.fields,
            name=name,
            rule=rule,
            terms=with_id(envelope.terms),
            **times,
        )

    def adding(self, envelope: Envelope) -> Command:
        if envelope.terms:
            name = "debounce" if "debounce" in envelope.terms else "enqueue"
            return script(name, self.keys, *envelope.fields, **with_id(envelope.terms))
        return "XADD", self.keys.stream, "*", *envelope.fields


def add_batch(messages: Sequence[tuple[Producer, Envelope]]) -> Iterator[str | None]:
    """Store messages on one server in one round trip.

    Yields each one's id, or None if it was refused, and then raises the first refusal.
    """
    replies = messages[0][0].attempt([producer.adding(each) for producer, each in messages])
    yield from (reply.decode() if isinstance(reply, bytes) else None for reply in replies)
    unless_refused(replies)


def with_id(terms: Terms) -> dict[str, object]:
    """A message that waits outside the stream has no entry yet to take its id from."""
    return {**terms, "id": _new_id()} if terms.keys() & _WAITS_OUTSIDE else {**terms}


def _new_id() -> str:
    """Later ones sort later, since Redis orders messages that are due together by their ids."""
    return f"{time.time_ns() // 1000:013x}{next(_sequence) % 16**7:07x}{secrets.token_hex(6)}"
