"""One worker's commands to its queue: claim, renew, settle and release."""

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

from workers.broker.keys import WORKER_PREFIX, keys_of
from workers.broker.scripts import script
from workers.broker.settle.requests import Result, Settled, SettleRequest, in_scripts
from workers.broker.settle.sifting import Sifter
from workers.core.envelope import DATA_FIELD, field_of
from workers.core.errors import ConfigurationError, RedisRefusedError
from workers.core.units import to_millis
from workers.declarations.options import QueueOptions
from workers.features.limits import rates
from workers.redis.connection import Connection, unless_refused
from workers.redis.pipelining import Exchange, Request, run
from workers.redis.scripts import Command

T = TypeVar("T")

_LARGEST_READ = 12 * 1024 * 1024
_ARRIVAL = slice(3, 19)  # in an item of the backlog, as in lua/lib/backlog.lua
_END_OF_TIME = 2**64 - 1


Row: TypeAlias = Sequence[Any]


class Recovery(NamedTuple):
    recovered: int
    parked: list[bytes]
    again_in: int | None = None


class SteadyClock(NamedTuple):
    """Redis's clock has not stepped forward for `seconds`, unless it is now past `latest`."""

    seconds: float
    latest: float


class Poll(NamedTuple):
    """`claimed` has rows of entry, fields, delivery count, note, and arrival in the backlog.

    Times are in milliseconds, except for `now`, which is in microseconds.
    """

    state: Literal[b"open", b"paused", b"limited", b"alone", b"making_room", b"clearing"]
    claimed: list[Row]
    now: int
    next_due_in: int | None
    pending_before: int
    last_delivered: bytes | None
    ended: Sequence[tuple[bytes, bytes | None, bytes]] = ()  # each one's id, task and outcome
    limit: Literal[b"max_running", b"rate"] | None = None  # which one, if it is limited
    starts: Sequence[bytes] = ()  # the times that it reserved under a rate
    needs_replica: Sequence[int] | None = None  # for a suspect: how long to wait, and to keep it


class Read(NamedTuple):
    """New entries, and what the worker's wake stream said."""

    claimed: list[Row]
    should_poll: bool
    is_paused: bool = False


def count_in(note: bytes | None, what: Literal["failures", "interruptions", "ended"]) -> int:
    return int(json.loads(note).get(what, 0)) if note else 0


class LeaseStore:
    def __init__(
        self, connection: Connection, key: str, options: QueueOptions, worker: str
    ) -> None:
        self.connection = connection
        self._keys = keys_of(key)
        self._options = options
        self._group = options.consumer_group
        self._worker = worker
        self._wake_stream = f"{self._keys.prefix}bell:{worker}"
        self._idle_check = self._script("idle")

    def create_group(self) -> list[str]:
        """Make sure of the group, and return the names of the plain consumers in it."""
        answer, found = self._run("create_group", is_chosen=self._options.group_is_chosen)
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

    def polling(
        self,
        record: Mapping[str, object],
        *,
        want: int,
        holding: int,
        retries_first: bool,
        peeks: bool,
        also_running: Sequence[str],
        reservation: rates.Reservation | None = None,
        alone_for: int | None = None,
    ) -> Exchange[Poll]:
        """Claim up to `want` messages for a worker that is `holding` so many already.

        The entries of the streams `also_running` count toward `max_running`. A worker that `peeks`
        is told the group's last entry. `alone_for` is as in lua/lib/suspects.lua.
        """
        terms, reach = self._options.poll_terms(), reservation or rates.Reservation()
        if isinstance(rate := terms["rate"], dict):
            rate |= {"earliest": reach[0] * 1000, "latest": reach[1] * 1000, "spare": reach[2]}
        details, state, fields, *rest = yield from self._running(
            "poll",
            record=record,
            want=want,
            holding=holding,
            retries_first=retries_first,
            peeks=peeks,
            also_running=also_running,
            alone_for=alone_for,
            **terms,
        )
        entries, counts, notes, items, ends = (details[at::5] for at in range(5))
        own = [fields[start:end] for start, end in pairwise([0, *ends])]
        arrivals = [item and item[_ARRIVAL] for item in items]
        rows = zip(entries, own, counts, notes, arrivals, strict=True)
        return Poll(state, list(rows), *rest)

    def begin_trial(self, entry: bytes, count: int, alone_for: int | None) -> bool:
        """Say that a suspect is about to run. Returns whether the lease is still held."""
        return bool(
            self._run("begin_trial", entry=entry.decode(), count=count, alone_for=alone_for)
        )

    def sweeping(self, watched: float, clock: SteadyClock | None = None) -> Exchange[Recovery]:
        """Put back expired leases, having `watched` Redis so many seconds since the last sweep."""
        options = self._options
        reply = yield from self._running(
            "sweep",
            visibility=to_millis(options.visibility_timeout),
            max_crashes=options.max_crashes,
            watched=to_millis(watched),
            host_time=to_millis(time.time()),
            steady=to_millis(clock.seconds) if clock else 0,
            latest=to_millis(clock.latest) if clock else None,
            pause=to_millis(options.poll_interval / 2),
        )
        return Recovery(*reply)

    def reading(self, count: int, block: float) -> Exchange[Read]:
        """Claim new entries. After `ReplyTooLargeError` they are claimed, but were not read."""
        command = ("XREADGROUP", "GROUP", self._group, self._worker, "COUNT", count)
        streams = ("STREAMS", self._keys.stream, self._wake_stream, ">", ">")
        limit = _LARGEST_READ if count > 1 else None
        (reply,) = unless_refused(
            (yield Request([(*command, *_blocking(block), *streams)], block, limit))
        )
        found = dict(reply or ())
        claimed = found.pop(self._keys.stream.encode(), [])
        said = {fields[0] for entries in found.values() for _, fields in entries}
        return Read(claimed, bool(said - {b"nudge"}), b"pause" in said)

    def checking(self) -> Exchange[bool]:
        """Whether a poll is worth its cost. If so, a read in the same round trip ends at once."""
        return bool(unless_refused((yield Request([self._idle_check])))[0])

    def read_nothing(self) -> None:
        """Raises if the server refuses reads."""
        streams = ("STREAMS", self._keys.stream, _END_OF_TIME)
        self.connection.call(("XREADGROUP", "GROUP", self._group, self._worker, *streams))

    def peeking(self, after: bytes | None, block: float) -> Exchange[Read]:
        """Wait, claiming nothing, to be woken or for an entry newer than `after`."""
        streams = {self._wake_stream: b"0"} | ({self._keys.stream: after} if after else {})
        command = ("XREAD", "COUNT", 1, *_blocking(block), "STREAMS", *streams, *streams.values())
        (reply,) = unless_refused((yield Request([command], block)))
        return Read([], bool(reply))

    def wake(self) -> None:
        """End this worker's blocking read, which is on another connection."""
        self._run("wake")

    def renew(self, record: Mapping[str, object], counts: Mapping[bytes, int]) -> set[bytes]:
        """Renew these entries at these delivery counts, and return those no longer owned."""
        commands = [
            self._script(
                "renew", entries=list(map(bytes.decode, some)), counts=list(map(counts.get, some))
            )
            for some in _chunks(list(counts))
        ]
        commands.append(self._script("renew", record=record))  # last: it says that all is renewed
        return {entry for refused in self.connection.pipeline(commands) for entry in refused}

    def settle(self, requests: Sequence[SettleRequest]) -> list[Result]:
        return run(self.connection, self.settling([], requests)).results

    def settling(
        self,
        plain: Sequence[bytes],
        requests: Sequence[SettleRequest],
        wake: Sequence[str] = (),
    ) -> Exchange[Settled]:
        """Acknowledge two kinds in bulk, settle the rest, and `wake` those queues' workers."""
        # One argument costs both sides far less than hundreds.
        bulk = [self._script("ack", b'["%s"]' % b'","'.join(some)) for some in _chunks(plain)]
        other = self._settle_scripts(requests)
        waking = [script("wake_all", keys_of(key)) for key in wake]
        replies = yield Request([*bulk, *other, *waking])
        if RedisRefusedError in map(type, replies):
            acks = [*_chunks(plain)]
            sifter = Sifter(self.connection, self._settle_scripts, self._script("renew"))
            replies = sifter.mend(replies, acks, requests)
        unless_refused(replies)
        of_acks, of_requests = replies[: len(bulk)], replies[len(bulk) : len(bulk) + len(other)]
        return Settled(
            {entry for refused, _, _ in of_acks for entry in refused},
            {entry for _, left, _ in of_acks for entry in left},
            [result for results, _ in of_requests for result in results],
            any(reply[-1] for reply in [*of_acks, *of_requests][-1:]),
        )

    def check_in(self, progress: Sequence[tuple[bytes, int, bytes]]) -> set[bytes]:
        """Store the progress of (entry, delivery count), and return the cancelled entries."""
        rows = [
            {"entry": e.decode(), "count": count, "value": v.decode()} for e, count, v in progress
        ]
        commands = [self._script("progress", progress=some) for some in _chunks(rows)]
        replies = self.connection.pipeline(commands or [("HKEYS", self._keys.prefix + "cancelled")])
        return set(replies[-1])

    def pending(self) -> Iterator[tuple[bytes, int]]:
        """Each entry that Redis lists as this worker's, with its delivery count."""
        start = b"-"
        while rows := self.connection.call(
            ("XPENDING", self._keys.stream, self._group, start, "+", 1000, self._worker)
        ):
            yield from ((entry, count) for entry, _, _, count in rows)
            start = b"(" + rows[-1][0]

    def payload_of(self, entry: bytes) -> bytes:
        found = self.connection.call(("XRANGE", self._keys.stream, entry, entry))
        return (found and field_of(found[0][1], DATA_FIELD)) or b""

    def failures_of(self, entry: bytes) -> int:
        return count_in(
            self.connection.call(("HGET", self._keys.prefix + "notes", entry)), "failures"
        )

    def renew_for(self) -> None:
        """Renew all of the worker's leases on its behalf."""
        start = b"-"
        while start:
            start = self._run("renew_for", start=start.decode(), host_time=to_millis(time.time()))

    def release(self, *, crashed: bool, is_own: bool = True, had_claims: bool = True) -> Recovery:
        """Put back all that the worker holds. None of its handlers may still be running.

        A crash `is_own` if nothing else in its replica can have caused it. The worker `had_claims`
        unless it is known that none had reached it.
        """
        done, recovered, parked = False, 0, []
        visibility = to_millis(self._options.visibility_timeout)
        death = crashed and {
            "kind": "own" if is_own else "killed",
            "held_nothing": not had_claims,
            "max_crashes": self._options.max_crashes,
        }
        while not done:
            done, moved, message_id = self._run("release", death=death, visibility=visibility)
            recovered += moved
            parked += [message_id] if message_id else []
        return Recovery(recovered, parked)

    def _settle_scripts(self, requests: Sequence[SettleRequest]) -> list[Command]:
        times = {
            "invalid_timeout": to_millis(self._options.invalid_timeout),
            "visibility": to_millis(self._options.visibility_timeout),
        }
        return [
            self._script("settle", data, described, error_parts=parts, **times)
            for data, described, parts in in_scripts(requests)
        ]

    def _run(self, name: str, **named: object) -> Any:
        return self.connection.call(self._script(name, **named))

    def _running(self, name: str, **named: object) -> Exchange[Any]:
        return unless_refused((yield Request([self._script(name, **named)])))[0]

    def _script(self, name: str, *binary: bytes, **named: object) -> Command:
        return script(name, self._keys, *binary, group=self._group, worker=self._worker, **named)


def _chunks(items: Sequence[T]) -> Iterator[Sequence[T]]:
    size = 250
    return (items[at : at + size] for at in range(0, len(items), size))


def _blocking(seconds: float) -> tuple[Any, ...]:
    return ("BLOCK", to_millis(seconds)) if seconds >= 0.001 else ()
