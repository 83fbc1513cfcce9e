"""Puts messages on a queue, and takes waiting ones off."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from workers.core.errors import ReplyLostError, WorkqueueError
from workers.store.connection import unless_refused
from workers.store.keys import QueueKeys
from workers.store.pool import Pooled
from workers.store.scripts import Command, script

_COMMANDS_PER_TRIP = 1000
_BYTES_PER_TRIP = 4 * 1024 * 1024


class Outgoing(NamedTuple):
    """A message ready to be stored. `terms` are those of `add` in lua/lib/messages.lua."""

    keys: QueueKeys
    fields: tuple[bytes, ...]
    terms: dict[str, Any]

    def command(self) -> Command:
        if self.terms:
            return script("enqueue", self.keys, json.dumps(self.terms), *self.fields)
        return "XADD", self.keys.stream, "*", *self.fields


class Producer(Pooled):
    def add(self, message: Outgoing) -> str:
        try:
            message_id: bytes = self.call(message.command())
        except ReplyLostError as error:
            error.add_note(
                "The message may have been enqueued, and was not sent again. "
                "With dedup= and dedup_for=, enqueueing it again is safe."
            )
            raise
        return message_id.decode()

    def add_many(self, messages: Sequence[Outgoing]) -> list[str]:
        ids: list[str] = []
        try:
            for trip in _trips(messages):
                replies = self.attempt([message.command() for message in trip])
                ids += [reply.decode() for reply in replies if isinstance(reply, bytes)]
                unless_refused(replies)
        except WorkqueueError as error:
            error.add_note(f"{len(ids)} of {len(messages)} messages are known to be enqueued.")
            raise
        return ids

    def length(self) -> int:
        return int(self.call(("XLEN", self.keys.stream)))

    def cancel(self, group: str, message_id: str) -> bool:
        return bool(self.run("cancel", group, message_id))

    def read_schedule(self, name: str, rule: str) -> tuple[int, int, int]:
        """Redis's time, the last tick, and since when `rule` has held: epoch millis, or 0."""
        now, last_tick, rule_since = self.run("schedule_read", name, rule)
        return now, last_tick, rule_since

    def adopt_rule(self, name: str, rule: str, since: int, keep: int) -> None:
        self.run("schedule_adopt", name, rule, since, keep)

    def tick(
        self, name: str, rule: str, due: int, through: int, keep: int, message: Outgoing
    ) -> None:
        """Enqueue one message for the ticks from `due` to `through`, once for the whole fleet."""
        self.run("schedule_tick", name, rule, due, through, keep, *message.fields)


def _trips(messages: Sequence[Outgoing]) -> Iterator[list[Outgoing]]:
    trip: list[Outgoing] = []
    size = 0
    for message in messages:
        trip.append(message)
        size += len(message.fields[1])
        if len(trip) == _COMMANDS_PER_TRIP or size >= _BYTES_PER_TRIP:
            yield trip
            trip, size = [], 0
    if trip:
        yield trip
