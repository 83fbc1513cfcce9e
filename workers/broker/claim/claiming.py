"""How a worker joins its queue, claims messages, and waits for them."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from workers.broker.keys import WORKER_PREFIX
from workers.broker.replies import text_of
from workers.broker.scripts import Script, unpack
from workers.broker.worker_store import WorkerStore
from workers.core.errors import ConfigurationError
from workers.core.units import to_millis
from workers.redis.connection import unless_refused
from workers.redis.pipelining import Exchange, Request

# An entry and its fields. A poll adds its delivery count, and its note and its arrival or False.
Row: TypeAlias = Sequence[Any]

_LARGEST_READ = 12 * 1024 * 1024
_END_OF_TIME = 2**64 - 1


class CreateGroup(Script[tuple[bytes, list[bytes]]], file="create_group.lua"):
    """Create the group unless it exists, or unless it would be a second one that nobody chose.

    Returns "type" and the key's type, "groups" and the others, or "joined" and its consumers.
    """

    is_chosen: bool


class RunPoll(Script[bytes], file="poll.lua"):
    """Move what is due, and claim up to `want` messages for a worker that is `holding` so many.

    A worker that `peeks` is told the group's last entry. `alone_for` is as in suspects.lua, and the
    `terms` are for the features. Returns a `Poll`, packed.
    """

    worker: str
    record: Mapping[str, object]
    want: int
    holding: int
    retries_first: bool
    peeks: bool
    alone_for: int | None
    terms: Mapping[str, object]


class BeginTrial(Script[int], file="begin_trial.lua"):
    """The worker is about to run a suspect. Returns whether it still owns that delivery."""

    worker: str
    entry: bytes
    count: int
    alone_for: int | None


class CheckIdle(Script[int], file="idle.lua"):
    """In the place of an idle worker's poll and sweep. Returns whether those may find anything.

    If so, it also ends the read that follows it.
    """

    worker: str


class Wake(Script[None], file="wake.lua"):
    """End the worker's blocking read, without asking it to poll."""

    worker: str


class Poll(NamedTuple):
    """Times are in milliseconds, except for `now`, which is in microseconds."""

    state: Literal[b"open", b"paused", b"limited", b"alone", b"making_room", b"clearing"]
    claimed: list[Row]
    now: int
    next_due_in: int | None = None
    pending_before: int = 0
    last_delivered: bytes | None = None
    ended: Sequence[tuple[bytes, bytes | None, bytes]] = ()  # each one's id, task and outcome
    limit: bytes | None = None  # which one, if it is limited
    starts: Sequence[bytes] = ()  # the times that it reserved for its claims to start
    needs_replica: Sequence[int] | None = None  # for a suspect: how long to wait, and to keep it


class Read(NamedTuple):
    """New entries, and what the worker's wake stream said."""

    claimed: list[Row]
    should_poll: bool
    is_paused: bool = False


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
        record: Mapping[str, object],
        *,
        want: int,
        holding: int,
        retries_first: bool,
        peeks: bool,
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
            alone_for=alone_for,
            terms={**self._options.poll_terms(), **terms},
        )
        return Poll(**unpack((yield from self._running(poll))))

    def begin_trial(self, entry: bytes, count: int, alone_for: int | None) -> bool:
        trial = BeginTrial(worker=self._worker, entry=entry, count=count, alone_for=alone_for)
        return bool(self._run(trial))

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
        return bool((yield from self._running(CheckIdle(worker=self._worker))))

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
        self._run(Wake(worker=self._worker))

    @property
    def _wake_stream(self) -> str:
        return f"{self._keys.prefix}bell:{self._worker}"


def _blocking(seconds: float) -> tuple[Any, ...]:
    return ("BLOCK", to_millis(seconds)) if seconds >= 0.001 else ()
