"""One worker's dealings with its queue: claim, renew, settle, release."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

from workers.core.errors import ConfigurationError
from workers.core.settings import QueueOptions
from workers.core.settlement import Settlement
from workers.core.units import Rate, to_millis
from workers.store.connection import Connection
from workers.store.keys import WORKER_PREFIX, QueueKeys, keys_of
from workers.store.producer import Outgoing
from workers.store.scripts import Command, script

T = TypeVar("T")
Result: TypeAlias = Literal[b"done", b"parked", b"refused", b"blocked"]

# Sized to keep each script to about a millisecond or two.
_ENTRIES_PER_SCRIPT = 250
_ENDINGS_PER_SCRIPT = 100
_END_OF_TIME = 2**64 - 1


class SettleRequest(NamedTuple):
    """A settlement, with all that Redis needs to carry it out."""

    entry: bytes
    delivery_count: int
    settlement: Settlement
    id: str | None = None
    dedup: str | None = None
    follow_ups: Sequence[Outgoing] = ()
    counted_at: int | None = None


class Recovery(NamedTuple):
    recovered: int
    more: bool
    parked: list[bytes]


class Look(NamedTuple):
    """`claimed` has rows of entry, fields, delivery count and note. Times are in millis."""

    state: Literal[b"open", b"paused", b"limited", b"alone", b"making_room"]
    claimed: list[list[Any]]
    now: int
    next_due_in: int | None
    pending_before: int
    last_delivered: bytes | None
    swept: Recovery | None


def start_slack(rate: Rate) -> float:
    """How long after its claim a message may start. The rate's window is that much wider."""
    return min(0.05, rate.seconds / 10)


def failures_in(note: bytes | None) -> int:
    return int(json.loads(note).get("failures", 0)) if note else 0


class LeaseStore:
    def __init__(
        self, connection: Connection, key: str, options: QueueOptions, worker: str
    ) -> None:
        self.connection = connection
        self._keys = keys_of(key)
        self._options = options
        self._group = options.consumer_group
        self._worker = worker
        self._bell = f"{self._keys.prefix}bell:{worker}"

    def join(self) -> list[str]:
        """Make sure of the group, and return the names of the plain consumers in it."""
        chosen = int(self._options.group_is_chosen)
        answer, found = self.connection.call(script("join", self._keys, self._group, chosen))
        names = [name.decode(errors="replace") for name in found]
        if answer == b"type":
            raise ConfigurationError(
                f"the key {self._keys.stream!r} has the wrong type: it holds a {names[0]}, not a "
                "stream. Give the queue another key, or delete that one."
            )
        if answer == b"groups":
            raise ConfigurationError(
                f"the stream {self._keys.stream!r} is already read by the consumer group "
                f"{', '.join(names)}, and a second group would run everything twice. "
                "Set WORKQUEUE_CONSUMER_GROUP to the group that these workers should join."
            )
        return [name for name in names if not name.startswith(WORKER_PREFIX)]

    def look(self, record: str, request: dict[str, Any], *, sweep: bool) -> Look:
        """Run look.lua, which first sweeps for expired leases if asked to.

        The request says how many leases the worker `want`s and is `holding`, whether it is the
        turn of `retries_first`, whether it `peeks`, and any `downstream` key.
        """
        options = self._options
        request = {**request, "max_running": options.max_running}
        if rate := options.rate:
            request["rate"] = rate.starts
            request["interval"] = to_millis(rate.seconds + start_slack(rate))
        if sweep:
            request["sweep"] = {
                "visibility": to_millis(options.visibility_timeout),
                "max_crashes": options.max_crashes,
                "pause": to_millis(min(options.poll_interval, 1) / 2),
            }
        reply = self.connection.call(
            self._script("look", record, json.dumps(_without_none(request)))
        )
        look = Look(*reply)
        return look._replace(swept=Recovery(*look.swept)) if look.swept else look

    def read(self, count: int, block: float) -> tuple[list[list[Any]], set[bytes]]:
        """Claim new entries. Also returns what the bell said: nudge, look or pause."""
        command = ("XREADGROUP", "GROUP", self._group, self._worker, "COUNT", count)
        streams = ("STREAMS", self._keys.stream, self._bell, ">", ">")
        found = dict(self.connection.call((*command, *_blocking(block), *streams), block) or ())
        entries = found.pop(self._keys.stream.encode(), [])
        return entries, {fields[0] for rings in found.values() for _, fields in rings}

    def read_nothing(self) -> None:
        """Raises if the server refuses reads."""
        streams = ("STREAMS", self._keys.stream, _END_OF_TIME)
        self.connection.call(("XREADGROUP", "GROUP", self._group, self._worker, *streams))

    def peek(self, after: bytes | None, block: float) -> bool:
        """Wait, claiming nothing, for the bell or for an entry newer than `after`."""
        streams = (self._bell, self._keys.stream, 0, after) if after else (self._bell, 0)
        command = ("XREAD", "COUNT", 1, *_blocking(block), "STREAMS", *streams)
        return bool(self.connection.call(command, block))

    def nudge(self) -> None:
        self.connection.call(script("nudge", self._keys, self._worker))

    def renew(self, record: str, entries: list[bytes], counts: list[int]) -> set[bytes]:
        """Renew in one round trip, and return the entries that are no longer this worker's."""
        commands = [
            self._script("renew", "", _json_list(some), json.dumps(their_counts))
            for some, their_counts in zip(_chunks(entries), _chunks(counts), strict=True)
        ]
        replies = self.connection.pipeline([self._script("renew", record, "[]", "[]"), *commands])
        return {entry for refused in replies for entry in refused}

    def settle(
        self, acks: list[bytes], endings: list[SettleRequest], wake: Sequence[QueueKeys] = ()
    ) -> tuple[set[bytes], list[Result]]:
        """In one round trip. Returns the `acks` that were refused, and each ending's result."""
        plain = [self._script("ack", _json_list(some)) for some in _chunks(acks)]
        other = [self._settling(some) for some in _chunks(endings, _ENDINGS_PER_SCRIPT)]
        replies = self.connection.pipeline(
            [*plain, *other, *(script("ring_all", keys) for keys in wake)]
        )
        refused = {entry for reply in replies[: len(plain)] for entry in reply}
        results = replies[len(plain) : len(plain) + len(other)]
        return refused, [result for reply in results for result in reply]

    def pending(self) -> Iterator[tuple[bytes, int]]:
        """Each entry that Redis has down as this worker's, with its delivery count."""
        start = b"-"
        while rows := self.connection.call(
            ("XPENDING", self._keys.stream, self._group, start, "+", 1000, self._worker)
        ):
            yield from ((entry, count) for entry, _, _, count in rows)
            start = b"(" + rows[-1][0]

    def failures_of(self, entry: bytes) -> int:
        return failures_in(self.connection.call(("HGET", self._keys.prefix + "notes", entry)))

    def renew_for(self) -> None:
        """Renew all of the worker's leases on its behalf."""
        start = b"-"
        while start:
            start = self.connection.call(self._script("renew_for", start))

    def release(self, *, crashed: bool) -> Recovery:
        """Put back all that the worker holds. None of its handlers may still be running."""
        done, recovered, parked = False, 0, []
        while not done:
            blame = self._options.max_crashes if crashed else 0
            done, moved, message_id = self.connection.call(self._script("release", blame))
            recovered += moved
            parked += [message_id] if message_id else []
        return Recovery(recovered, False, parked)

    def _script(self, name: str, *args: Any) -> Command:
        return script(name, self._keys, self._group, self._worker, *args)

    def _settling(self, endings: Sequence[SettleRequest]) -> Command:
        fields: list[bytes] = []  # payloads are not text, so they travel outside the JSON
        described = []
        for ending in endings:
            follow_ups = []
            for message in ending.follow_ups:
                places = {"first": len(fields) + 1, "last": len(fields) + len(message.fields)}
                follow_ups.append(
                    {"queue": message.keys._asdict(), "terms": message.terms} | places
                )
                fields += message.fields
            details = ending.settlement._asdict() | {
                "entry": ending.entry.decode(),
                "count": ending.delivery_count,
                "id": ending.id,
                "dedup": ending.dedup,
                "follow_ups": follow_ups,
                "counted_at": ending.counted_at,
                "delay": to_millis(ending.settlement.delay),
                "patience": to_millis(self._options.invalid_timeout),
            }
            described.append(_without_none(details))
        return self._script("settle", json.dumps(described), *fields)


def _chunks(items: Sequence[T], size: int = _ENTRIES_PER_SCRIPT) -> Iterator[Sequence[T]]:
    return (items[at : at + size] for at in range(0, len(items), size))


def _json_list(entries: Sequence[bytes]) -> bytes:
    """One argument costs both sides far less than hundreds."""
    return b'["' + b'","'.join(entries) + b'"]'


def _without_none(values: dict[str, Any]) -> dict[str, Any]:
    """To Lua, JSON's null is true."""
    return {name: value for name, value in values.items() if value is not None}


def _blocking(seconds: float) -> tuple[Any, ...]:
    return ("BLOCK", to_millis(seconds)) if seconds >= 0.001 else ()
