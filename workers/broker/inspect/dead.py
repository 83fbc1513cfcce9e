"""A queue's dead letters."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import starmap
from typing import Any, Literal, NamedTuple, TypeAlias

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
from workers.core import tracebacks
from workers.core.envelope import DELIVERED_FIELD
from workers.redis.connection import unless_refused

Action: TypeAlias = Literal["retry", "purge"]

# How the reason begins for which an older release parked a message that had raised.
_RAISED = "it failed, "


class CountDead(Script[tuple[int, bytes]], file="dead_count.lua"):
    """Returns the number of letters and the newest one's score, as of one moment."""


class ReadDead(Script[Through], file="dead_read.lua"):
    """A row for each of these letters that exists."""

    ids: Sequence[str]
    whole: bool


class ScanDead(Script[Scanned], file="dead_scan.lua"):
    """The next letters, newest first."""

    after: Sequence[str] | None
    whole: bool


class ClearDead(Script[Through], file="dead_clear.lua"):
    """Send back or delete the letters `ids`, or else the oldest that were parked by the `cutoff`.

    One whose score is not as in `stamps` was parked anew, and stays. A row has an id, its outcome
    and, if a message that is sent back can replace others, their ids.
    """

    action: Action
    ids: Sequence[str] | None = None
    stamps: Selection | None = None
    cutoff: str | None = None


class DeadLetter(NamedTuple):
    """`data` may be only the beginning of the payload's `size` bytes. See also `Message`."""

    id: str
    data: bytes
    size: int
    reason: str
    error: str
    failures: int
    crashes: int
    delivery: int
    parked_at: float
    cause: str
    stamp: str
    fields: dict[str, str]
    task: str | None = None
    partition: str | None = None
    steps: Sequence[str] = ()
    join: Membership | None = None


class DeadCount(NamedTuple):
    """An order with this `cutoff` reaches these letters, and none that is parked later."""

    total: int
    cutoff: str


class DeadLetters(Pooled):
    def count_dead(self) -> DeadCount:
        total, cutoff = self.run(CountDead())
        return DeadCount(total, cutoff.decode())

    def dead_letters(self, ids: Sequence[str], *, whole: bool) -> Iterator[DeadLetter]:
        return starmap(_letter, in_steps(self, ids, lambda some: ReadDead(ids=some, whole=whole)))

    def letters_since(self, moment: float, most: int) -> list[DeadLetter]:
        """The newest first."""
        key, since = self.keys.prefix + "dead", round(moment * 1000)
        ids = self.call(("ZREVRANGEBYSCORE", key, "+inf", since, "LIMIT", 0, most))
        return list(self.dead_letters(list(map(text_of, ids)), whole=False))

    def scan_dead(self, cursor: list[str] | None, *, whole: bool) -> Step[DeadLetter]:
        """Newest first, so a scan never meets a letter that was parked after it began."""
        rows, examined, after = self.run(ScanDead(after=cursor, whole=whole))
        return Step(list(starmap(_letter, rows)), examined, after and list(map(text_of, after)))

    def act_on_dead(
        self, action: Action, selection: Selection, sent_back: set[bytes] | None = None
    ) -> Iterator[tuple[str, Outcome]]:
        """Send letters back or delete them, each in one atomic step, in the order of parking.

        The calls that make up one order share a set, `sent_back`, for `_outcomes`.
        """
        ids = self._oldest_first(list(selection)) if action == "retry" else list(selection)
        rows = in_steps(
            self,
            ids,
            lambda some: ClearDead(action=action, ids=some, stamps=stamps_of(some, selection)),
        )
        return _outcomes(rows, set() if sent_back is None else sent_back)

    def clear_dead_until(self, action: Action, cutoff: str) -> Iterator[tuple[str, Outcome]]:
        sent_back: set[bytes] = set()
        while rows := self.run(ClearDead(action=action, cutoff=cutoff))[1]:
            yield from _outcomes(rows, sent_back)

    def _oldest_first(self, ids: list[str]) -> list[str]:
        if len(ids) < 2:
            return ids
        commands = [
            ("ZSCORE", self.keys.prefix + "dead", each.encode(errors="replace")) for each in ids
        ]
        parked_at = dict(zip(ids, unless_refused(self.attempt(commands)), strict=True))
        return sorted(ids, key=lambda each: float(parked_at[each] or 0))


def _outcomes(rows: Iterable[list[Any]], sent_back: set[bytes]) -> Iterator[tuple[str, Outcome]]:
    """If a letter replaces one that this order sent back, only one of the two is back.

    That one has been counted already, so the other is now reported as dropped.
    """
    for message_id, outcome, *others in rows:
        if others:
            sent_back.add(message_id)
            if replaced := sent_back.intersection(others[0]):
                sent_back -= replaced
                message_id, outcome = replaced.pop(), b"dropped"
        yield text_of(message_id), outcome.decode()


def _letter(packed: bytes, data: bytes) -> DeadLetter:
    found = details_in(packed)
    found["fields"].pop(DELIVERED_FIELD.decode(), None)
    if not found.get("cause"):
        reason, error = found["reason"], found["error"]
        has_raised = error and reason.startswith(_RAISED)
        found["cause"] = tracebacks.cause_in(error) if has_raised else reason
    return DeadLetter(data=data, **found)
