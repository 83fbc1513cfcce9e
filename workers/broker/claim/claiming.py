"""How a worker joins its queue, claims messages, and waits for them."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, Literal, NamedTuple, TypeAlias

from workers.broker.keys import WORKER_PREFIX
from workers.broker.replies import text_of
from workers.broker.scripts import Script, unpack
from workers.broker.worker_store import WorkerStore
from workers.core.errors import ConfigurationError, RedisFullError
from workers.core.units import to_millis
from workers.redis.connection import unless_refused
from workers.redis.pipelining import Exchange, Request

# An entry and its fields. A poll adds its delivery count, and its note and its arrival or False.
Row: TypeAlias = Sequence[Any]
Role: TypeAlias = Literal[b"keeper", b"standby", b"for_itself"]  # as in duties.lua

_LARGEST_READ = 12 * 1024 * 1024
_END_OF_TIME = 2**64 - 1


class CreateGroup(Script[tuple[bytes, list[bytes]]], file="create_group.lua"):
    """Create the group unless it exists, or unless it would be a second one that nobody chose.

    Returns "type" and the key's type, "groups" and the others, or "joined" and its consumers.
    """

    is_chosen: bool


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
    def create_group(self) -> list[str]:
        """Make sure of the group, and return the names of the plain consumers in it."""
        answer, found = self._run(CreateGroup(is_chosen=self._options.group_is_chosen))
        names = list(map(text_of, found))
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

    def reading(self, count: int, block: float) -> Exchange[Read]:
        """Claim new entries. After `ReplyTooLargeError` they are claimed, but were not read."""
        streams = self._keys.stream, self._bell(self._worker), self._bell("any")
        command = (*self._read_group, "COUNT", count, *_blocking(block), *_from_new(streams))
        request = Request([command], block, _LARGEST_READ if count > 1 else None)
        claimed, own, calls = _entries_in(streams, (yield request))
        return Read(claimed, own, bool(calls))

    def standing_by(self, block: float, *, for_watch: bool) -> Exchange[Read]:
        """Wait, claiming nothing, for the worker's own bell, or to be given the watch."""
        streams = [self._bell(self._worker), *([self._bell("watch")] if for_watch else [])]
        command = (*self._read_group, "NOACK", *_blocking(block), *_from_new(streams))
        own, *shared = _entries_in(streams, (yield Request([command], block)))
        for baton, (order, after) in chain(*shared):
            return Read([], own, order == b"look", Watch(baton, after))
        return Read([], own)

    def watching(self, watch: Watch, own_after: bytes, block: float) -> Exchange[Read]:
        """Wait, claiming nothing, for a call, a new entry, or news on the worker's own bell."""
        streams = {self._bell(self._worker): own_after, self._bell("any"): b"0"}
        streams |= {self._keys.stream: watch.after} if watch.after else {}
        command = ("XREAD", "COUNT", 1, *_blocking(block), "STREAMS", *streams, *streams.values())
        own, *news = _entries_in(streams, (yield Request([command], block)))
        return Read([], own, any(news))

    def checking(self, period: float, *, is_keeper: bool) -> Exchange[bool]:
        """Whether a poll is worth its cost. If so, a read in the same round trip ends at once."""
        check = Check(worker=self._worker, is_keeper=is_keeper, period=to_millis(period))
        return bool((yield from self._running(check)))

    def hand_over(self) -> None:
        self._run(HandOver(worker=self._worker))

    def read_nothing(self) -> None:
        """Raises if the server refuses reads."""
        self.connection.call((*self._read_group, "STREAMS", self._keys.stream, _END_OF_TIME))

    def wake(self) -> None:
        """End this worker's blocking read, which is on another connection."""
        try:
            self.connection.call(("XADD", self._bell(self._worker), "NOMKSTREAM", "*", "nudge", 1))
        except RedisFullError:
            self._run(Nudge(worker=self._worker))

    @property
    def _read_group(self) -> tuple[str, ...]:
        return "XREADGROUP", "GROUP", self._group, self._worker

    def _bell(self, name: str) -> str:
        return f"{self._keys.prefix}bell:{name}"


def _from_new(streams: Sequence[str]) -> tuple[str, ...]:
    return "STREAMS", *streams, *">" * len(streams)


def _entries_in(streams: Iterable[str], replies: list[Any]) -> list[list[Row]]:
    found = dict(unless_refused(replies)[0] or ())
    return [found.get(stream.encode(), []) for stream in streams]


def _blocking(seconds: float) -> tuple[Any, ...]:
    return ("BLOCK", to_millis(seconds)) if seconds >= 0.001 else ()
