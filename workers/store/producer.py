"""Puts messages on a queue, and takes waiting ones off."""

import uuid
from collections.abc import Iterable, Iterator, Sequence

from workers.core.envelope import Envelope, Terms
from workers.core.errors import ReplyLostError, WorkqueueError
from workers.store.connection import unless_refused
from workers.store.pool import Pooled
from workers.store.scripts import Command, script

_COMMANDS_PER_TRIP = 1000
_BYTES_PER_TRIP = 4 * 1024 * 1024


class Producer(Pooled):
    def add(self, envelope: Envelope) -> str:
        try:
            message_id: bytes = self.call(self._adding(envelope))
        except ReplyLostError as error:
            error.add_note(
                "The message may have been enqueued, and was not sent again. "
                "With dedup= and dedup_for=, enqueueing it again is safe."
            )
            raise
        return message_id.decode()

    def add_many(self, envelopes: Sequence[Envelope]) -> list[str]:
        ids: list[str] = []
        try:
            for trip in _trips(envelopes):
                replies = self.attempt(list(map(self._adding, trip)))
                ids += [reply.decode() for reply in replies if isinstance(reply, bytes)]
                unless_refused(replies)
        except WorkqueueError as error:
            error.add_note(f"{len(ids)} of {len(envelopes)} messages are known to be enqueued.")
            raise
        return ids

    def length(self) -> int:
        return int(self.call(("XLEN", self.keys.stream)))

    def cancel(self, group: str, message_id: str) -> bool:
        return bool(self.run("cancel", group=group, id=str(message_id)))

    def read_schedule(self, name: str, rule: str) -> tuple[int, int, int]:
        """Redis's time, the last tick, and since when `rule` has held: epoch millis, or 0."""
        now, last_tick, rule_since = self.run("schedule_read", name=name, rule=rule)
        return now, last_tick, rule_since

    def adopt_rule(self, name: str, rule: str, since: int, keep: int) -> None:
        self.run("schedule_adopt", name=name, rule=rule, since=since, keep=keep)

    def tick(
        self, name: str, rule: str, due: int, through: int, keep: int, envelope: Envelope
    ) -> None:
        """Enqueue one message for the ticks from `due` to `through`, once for the whole fleet."""
        times = {"due": due, "through": through, "keep": keep}
        self.run("schedule_tick", *envelope.fields, name=name, rule=rule, **times)

    def _adding(self, envelope: Envelope) -> Command:
        if envelope.terms:
            return script("enqueue", self.keys, *envelope.fields, **with_id(envelope.terms))
        return "XADD", self.keys.stream, "*", *envelope.fields


def with_id(terms: Terms) -> dict[str, object]:
    """A delayed message has no entry yet to take its id from."""
    return {**terms, "id": uuid.uuid4().hex} if "delay" in terms or "at" in terms else {**terms}


def _trips(envelopes: Iterable[Envelope]) -> Iterator[list[Envelope]]:
    trip: list[Envelope] = []
    size = 0
    for envelope in envelopes:
        trip.append(envelope)
        size += len(envelope.payload)
        if len(trip) == _COMMANDS_PER_TRIP or size >= _BYTES_PER_TRIP:
            yield trip
            trip, size = [], 0
    if trip:
        yield trip
