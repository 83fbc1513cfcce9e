"""A queue's live messages, as an operator reads them and acts on them."""

from collections.abc import Iterator, Sequence
from itertools import starmap
from typing import Literal, NamedTuple, TypeAlias, get_args

from workers.broker.inspect.listing import (
    Membership,
    Outcome,
    Scanned,
    Selection,
    Step,
    Through,
    details_in,
    in_steps,
    stamps_of,
)
from workers.broker.pooled import Pooled
from workers.broker.replies import text_of
from workers.broker.scripts import Script
from workers.broker.settle.cancelling import outwait_start
from workers.core import tracebacks
from workers.core.clock import monotonic
from workers.core.envelope import DELIVERED_FIELD
from workers.core.errors import RedisFullError

# To `force` is to cancel, and to stop a sync handler too.
Action: TypeAlias = Literal["run", "park", "delete", "cancel", "force"]
State: TypeAlias = Literal["ready", "running", "delayed", "failing"]
STATES: tuple[State, ...] = get_args(State)
Ended: TypeAlias = Literal["succeeded", "cancelled", "expired"]
ENDED: tuple[Ended, ...] = get_args(Ended)


class ReadMessages(Script[Through], file="message_read.lua"):
    """A row for each of these messages that is live."""

    ids: Sequence[str]
    whole: bool


class FindEnds(Script[list[tuple[bytes, bytes]]], file="message_ends.lua"):
    """Returns each source of `ScanMessages` that has any, and where it ends now.

    Messages move from the later ones to the earlier, so a scan meets none twice.
    """


class ScanMessages(Script[Scanned], file="message_scan.lua"):
    """The next messages of one `source` that are in any given `state`, no further than `last`."""

    source: str
    after: Sequence[str] | None
    last: str
    state: State | None
    partition: str | None
    whole: bool


class ActOnMessages(Script[Through], file="message_act.lua"):
    """A row has an id and its outcome. Only a cancel reaches one that runs.

    If it `must_free_memory`, no final state is kept of those that it deletes.
    """

    action: Action
    must_free_memory: bool
    ids: Sequence[str]
    stamps: Selection


class SampleFailing(Script[tuple[bytes, bytes, int, int] | None], file="failing_sample.lua"):
    """Returns a `CommonCause`, from an even sample of the failing messages."""


class Message(NamedTuple):
    """`data` may be only the beginning of the payload's `size` bytes, and `fields` are the rest.

    `reason` says why it last failed validation. `progress` is JSON. `steps` names those that are
    done, if it was read whole. One that has ended has the times from `started_at` on, and its
    `result` as JSON, which is cut unless it was read whole.
    """

    id: str
    state: State | Ended
    data: bytes
    size: int
    fields: dict[str, str]
    task: str | None = None
    partition: str | None = None
    queued_at: float | None = None
    due_at: float | None = None
    deliveries: int | None = 0  # this and `crashes` are not known once it has ended
    failures: int = 0
    crashes: int | None = 0
    error: str = ""
    reason: str = ""
    cause: str = ""
    failed_at: float | None = None
    progress: str | None = None
    owner: str | None = None
    cancelled: bool = False
    is_held_back: bool = False  # by a limit, so that `due_at` is only when that is looked at again
    stamp: str = ""
    steps: Sequence[str] = ()
    join: Membership | None = None
    result: str | None = None
    started_at: float | None = None
    ended_at: float | None = None
    kept_until: float | None = None


class Cursor(NamedTuple):
    """The sources that are left, each with its end as the scan began; and a place in the first."""

    sources: list[tuple[str, str]]
    after: list[str] | None = None


class CommonCause(NamedTuple):
    """`found` of the `sampled` failing messages have this cause, and one has this `error`."""

    cause: str
    error: str
    found: int
    sampled: int


class LiveMessages(Pooled):
    def messages(self, ids: Sequence[str], *, whole: bool) -> Iterator[Message]:
        return starmap(
            message_in, in_steps(self, ids, lambda some: ReadMessages(ids=some, whole=whole))
        )

    def scan_messages(
        self,
        cursor: Cursor | None,
        state: State | None,
        partition: str | None = None,
        *,
        whole: bool,
    ) -> Step[Message]:
        """The stream, then the backlog, and then the delayed messages by their due times.

        A `partition` only spares it the rest of the backlog: others' messages are found too.
        """
        sources, after = cursor or self._first_cursor(state)
        if not sources:
            return Step([], 0, None)
        source, last = sources[0]
        rows, examined, next_after = self.run(
            ScanMessages(
                source=source, after=after, last=last, state=state, partition=partition, whole=whole
            )
        )
        cursor = (
            Cursor(sources, list(map(text_of, next_after))) if next_after else Cursor(sources[1:])
        )
        return Step(list(starmap(message_in, rows)), examined, cursor if cursor.sources else None)

    def act_on_messages(
        self, action: Action, selection: Selection
    ) -> Iterator[tuple[str, Outcome]]:
        """Each in one atomic step. Once it has ended, none that it has cancelled will start."""
        asked_at, any_was_leased = monotonic(), False
        # Asked once, or else final states would take up the room that the first deletions make.
        must_free = action == "delete" and self._is_full()

        def order(some: Sequence[str]) -> ActOnMessages:
            stamps = stamps_of(some, selection)
            return ActOnMessages(action=action, must_free_memory=must_free, ids=some, stamps=stamps)

        for message_id, outcome in in_steps(self, [*selection], order):
            any_was_leased |= outcome == b"stopping"
            yield text_of(message_id), outcome.decode()
        if any_was_leased:
            outwait_start(asked_at)

    def commonest_cause(self) -> CommonCause | None:
        if not (reply := self.run(SampleFailing())):
            return None
        cause, error, found, sampled = reply
        return CommonCause(text_of(cause), text_of(error), found, sampled)

    def _is_full(self) -> bool:
        """The key never exists, so this write changes nothing."""
        return isinstance(self.attempt([("SET", self.keys.prefix, "", "XX")])[0], RedisFullError)

    def _first_cursor(self, state: State | None) -> Cursor:
        ends = [(name.decode(), last.decode()) for name, last in self.run(FindEnds())]
        if state in (None, "ready"):
            return Cursor(ends)
        # The stream's unread entries are all ready.
        pending = [("pending", last) for name, last in ends if name == "stream"]
        return Cursor(pending + [each for each in ends if each[0] == state == "delayed"])


def message_in(packed: bytes, data: bytes) -> Message:
    found = details_in(packed)
    earlier = found["fields"].pop(DELIVERED_FIELD.decode(), "")[:15]
    found["deliveries"] = found.get("deliveries", 0) + int(earlier if earlier.isdecimal() else 0)
    if found.pop("failing", False):
        cause = found.get("reason") or found.get("cause")
        found["cause"] = cause or tracebacks.cause_in(found["error"])
        if found["state"] != "running":
            found["state"] = "failing"
    elif found["state"] not in ENDED:
        found.pop("cause", None)
    return Message(data=data, **found)
