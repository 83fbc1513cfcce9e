"""How a worker joins its queue, claims messages, and waits for them."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias

from workers.broker.keys import WORKER_PREFIX
from workers.broker.replies import pairs, text_of
from workers.broker.scripts import Script, unpack
from workers.broker.worker_store import WorkerStore
from workers.core.errors import ConfigurationError, RedisFullError
from workers.core.units import to_millis
from workers.redis.connection import unless_refused
from workers.redis.pipelining import Exchange, Request

# An entry and its fields. A poll adds its delivery count, and its note and its arrival or False.
Row: TypeAlias = Sequence[Any]
# What a worker waits for: the id after which to read each stream, or else `NEW` for all of them.
Streams: TypeAlias = Mapping[str, bytes]
Found: TypeAlias = Mapping[str, list[Row]]
Role: TypeAlias = Literal[b"keeper", b"standby", b"for_itself"]  # as in duties.lua

NEW = b">"
_LARGEST_READ = 12 * 1024 * 1024
_END_OF_TIME = 2**64 - 1


class CreateGroup(Script[tuple[bytes, list[bytes]]], file="create_group.lua"):
    """Create the group unless it exists, or unless it would be a second one that nobody chose.

    Returns "type" and the key's type, "groups" and the others, or "joined" and its consumers.
    """

    is_chosen: bool
    terms: Mapping[str, object] | None  # of a worker that boots


class RunPoll(Script[bytes], file="poll.lua"):
    """Move what is due, and claim up to `want` messages for a worker that is `holding` so many.

    With a `record`, the worker is registered and its bell is made anew. `period` and `watch` are as
    in duties.lua, `alone_for` as in suspects.lua, and the `terms` are for the features.
    Returns a `Poll`, packed.
    """

    worker: str
    record: Mapping[str, object] | None
    want: int
    holding: int
    retries_first: bool
    peeks: bool
    period: int
    watch: "Watch | None"
    alone_for: int | None
    terms: Mapping[str, object]


class BeginTrial(Script[int], file="begin_trial.lua"):
    """The worker is about to run a suspect. Returns whether it still owns that delivery."""

    worker: str
    entry: bytes
    count: int
    alone_for: int | None


class Check(Script[int], file="check.lua"):
    """In the place of a routine poll. Returns whether that is needed, and then rings its bell.

    The keeper needs it unless the queue is empty, and any other worker if there is no keeper.
    """

    worker: str
    is_keeper: bool
    period: int


class Glance(Script[tuple[int, list[int]]], file="glance.lua"):
    """Returns the time in microseconds, and whether each of the `queues` is empty.

    If it `keeps` the bells of those that are, they last as after a registration.
    """

    queues: Sequence[Mapping[str, str]]
    worker: str
    keeps: bool


class HandOver(Script[None], file="hand_over.lua"):
    """Have another worker poll, and take on this one's duties."""

    worker: str


class Nudge(Script[None], file="nudge.lua"):
    """End the worker's blocking read on a full server, without asking it to poll."""

    worker: str


class Watch(NamedTuple):
    """The duty to watch for entries `after` that id or, if it is empty, only for calls."""

    baton: bytes
    after: bytes


class Poll(NamedTuple):
    """Times are in milliseconds, except for `now`, which is in microseconds."""

    state: Literal[b"open", b"paused", b"limited", b"alone", b"making_room", b"clearing"]
    claimed: list[Row]
    now: int
    next_due_in: int | None = None
    pending_before: int = 0
    role: Role = b"for_itself"
    watch: Sequence[bytes] | None = None
    workers: int | None = None  # how many the queue has, if this one has just registered
    ended: Sequence[tuple[bytes, bytes | None, bytes]] = ()  # each one's id, task and outcome
    limit: bytes | None = None  # which one, if it is limited
    starts: Sequence[bytes] = ()  # the times that it reserved for its claims to start
    needs_replica: Sequence[int] | None = None  # for a suspect: how long to wait, and to keep it
    next_tick: int | None = None  # when a stored schedule is due, if it has just registered


class Read(NamedTuple):
    """New entries, and what the bells said."""

    claimed: list[Row]
    own: list[Row]  # the entries of the worker's own bell
    is_called: bool = False  # no other worker has heard that a poll is needed
    watch: Watch | None = None

    @property
    def said(self) -> set[bytes]:
        """What its own bell said."""
        return {fields[0] for _, fields in self.own}


class Claiming(WorkerStore):
    def create_group(self, *, is_boot: bool = False) -> list[str]:
        """Make sure of the group, and return the names of the plain consumers in it."""
        terms = self._options.poll_terms() if is_boot else None
        answer, found = self._run(CreateGroup(is_chosen=self._options.group_is_chosen, terms=terms))
        names = list(map(text_of, found))
        if answer == b"type":
            raise ConfigurationError(
                f"the key {self.keys.stream!r} has the wrong type: it holds a {names[0]}, not a "
                "stream. Give the queue another key, or delete that one."
            )
        if answer == b"groups":
            raise ConfigurationError(
                f"the stream {self.keys.stream!r} is already read by the consumer group "
                f"{', '.join(names)}, and a second group would run everything twice. "
                "Set WORKQUEUE_CONSUMER_GROUP to the group that these workers should join."
            )
        return [name for name in names if not name.startswith(WORKER_PREFIX)]

    def polling(
        self,
        record: Mapping[str, object] | None,
        *,
        want: int,
        holding: int,
        retries_first: bool,
        peeks: bool,
        period: float = 1,
        watch: Watch | None = None,
        alone_for: int | None = None,
        **terms: object,
    ) -> Exchange[Poll]:
        """See `RunPoll`. Further `terms` go to the features, with those of the queue's options."""
        poll = RunPoll(
            worker=self._worker,
            record=record,
            want=want,
            holding=holding,
            retries_first=retries_first,
            peeks=peeks,
            period=to_millis(period),
            watch=watch,
            alone_for=alone_for,
            terms={**self._options.poll_terms(), **terms},
        )
        return Poll(**unpack((yield from self._running(poll))))

    def begin_trial(self, entry: bytes, count: int, alone_for: int | None) -> bool:
        trial = BeginTrial(worker=self._worker, entry=entry, count=count, alone_for=alone_for)
        return bool(self._run(trial))

    def to_claim(self) -> Streams:
        """New entries, the worker's own bell, and calls to poll."""
        return self._streams_to_claim

    def to_stand_by(self, *, for_watch: bool) -> Streams:
        """The worker's own bell, and perhaps the offer of the watch."""
        return dict.fromkeys([self._bell(self._worker), *[self._bell("watch")] * for_watch], NEW)

    def to_watch(self, watch: Watch, own_after: bytes) -> Streams:
        """A call, a new entry, or news on the worker's own bell, of which it takes none."""
        streams = {self._bell(self._worker): own_after, self._bell("any"): b"0"}
        return streams | ({self.keys.stream: watch.after} if watch.after else {})

    def reading(self, streams: Streams, count: int, block: float) -> Exchange[Found]:
        """They may be of several queues, if all are read in this group or none in any.

        After `ReplyTooLargeError`, what was asked for as `NEW` is claimed, but was not read.
        """
        how = self._read_group if is_in_group(streams) else ("XREAD",)
        count = count if self.keys.stream in streams and is_in_group(streams) else 1
        command = (*how, "COUNT", count, *_blocking(block), "STREAMS", *streams, *streams.values())
        may_be_many = count > 1 or len(streams) > len(self._streams_to_claim)
        request = Request([command], block, _LARGEST_READ if may_be_many else None)
        return {key.decode(): rows for key, rows in unless_refused((yield request))[0] or ()}

    def heard(self, streams: Streams, found: Found) -> Read:
        """This queue's part of what a read of its `streams` has found."""
        own = found.get(self._bell(self._worker), [])
        entries, calls = found.get(self.keys.stream, []), found.get(self._bell("any"))
        if not is_in_group(streams):
            return Read([], own, bool(entries or calls))
        for baton, (order, after) in found.get(self._bell("watch"), ()):
            return Read([], own, order == b"look", Watch(baton, after))
        return Read(entries, own, bool(calls))

    def last_delivered(self, keys: Sequence[str]) -> dict[str, bytes]:
        """How far the group has read in each of these streams that has it."""
        replies = self.connection.attempt([("XINFO", "GROUPS", key) for key in keys])
        return {
            key: group[b"last-delivered-id"]
            for key, reply in zip(keys, replies, strict=True)
            if isinstance(reply, list)
            for group in map(dict, map(pairs, reply))
            if group[b"name"] == self.group.encode()
        }

    def glance(self, stores: Sequence["Claiming"], *, keeps_bells: bool) -> tuple[int, list[bool]]:
        """Redis's time in microseconds, and whether each of these queues is empty."""
        queues = [each.keys.described() for each in stores]
        now, are_empty = self._run(Glance(queues=queues, worker=self._worker, keeps=keeps_bells))
        return now, list(map(bool, are_empty))

    def has_any_delayed(self, stores: Sequence["Claiming"]) -> bool:
        keys = (each.keys.prefix + "delayed" for each in stores)
        return bool(self.connection.call(("EXISTS", *keys)))

    def checking(self, period: float, *, is_keeper: bool) -> Exchange[bool]:
        """Whether a poll is worth its cost. If so, a read in the same round trip ends at once."""
        check = Check(worker=self._worker, is_keeper=is_keeper, period=to_millis(period))
        return bool((yield from self._running(check)))

    def hand_over(self) -> None:
        self._run(HandOver(worker=self._worker))

    def read_nothing(self) -> None:
        """Raises if the server refuses reads."""
        self.connection.call((*self._read_group, "STREAMS", self.keys.stream, _END_OF_TIME))

    def check_can_read_with(self, other: "Claiming") -> None:
        """Some hosts look like one server, and refuse a command whose keys lie in two shards."""
        if other is not self:
            keys = self.keys.stream, other.keys.stream
            self.connection.call(("XREAD", "STREAMS", *keys, _END_OF_TIME, _END_OF_TIME))

    def wake(self) -> None:
        """End this worker's blocking read, which is on another connection."""
        try:
            self.connection.call(("XADD", self._bell(self._worker), "NOMKSTREAM", "*", "nudge", 1))
        except RedisFullError:
            self._run(Nudge(worker=self._worker))

    @property
    def _read_group(self) -> tuple[str, ...]:
        return "XREADGROUP", "GROUP", self.group, self._worker

    @cached_property
    def _streams_to_claim(self) -> Streams:
        return dict.fromkeys([self.keys.stream, self._bell(self._worker), self._bell("any")], NEW)

    def _bell(self, name: str) -> str:
        return f"{self.keys.prefix}bell:{name}"


def is_in_group(streams: Streams) -> bool:
    return NEW in streams.values()


def _blocking(seconds: float) -> tuple[Any, ...]:
    return ("BLOCK", to_millis(seconds)) if seconds >= 0.001 else ()
