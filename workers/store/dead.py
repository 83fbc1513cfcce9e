"""A queue's dead letters."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from workers.core import tracebacks
from workers.store.listing import Listing, Outcome, Selection, Step, text_of

Action: TypeAlias = Literal["retry", "purge"]

# How the reason begins for which an older release parked a message that had raised.
_RAISED = "it failed, "


class DeadLetter(NamedTuple):
    """`data` may be only the beginning of the payload's `size` bytes."""

    id: str
    data: bytes
    size: int
    reason: str
    error: str
    failures: int
    crashes: int
    delivery: int
    parked_at: float
    task: str | None
    cause: str
    stamp: str


class DeadCount(NamedTuple):
    """An order with this `cutoff` reaches these letters, and none that is parked later."""

    total: int
    cutoff: str


class DeadLetters(Listing):
    def count_dead(self) -> DeadCount:
        total, cutoff = self.run("dead_count")
        return DeadCount(total, cutoff.decode())

    def dead_ids(self, offset: int, count: int) -> list[str]:
        """Newest first."""
        found = self.call(("ZREVRANGE", self.keys.prefix + "dead", offset, offset + count - 1))
        return [text_of(message_id) for message_id in found]

    def dead_letters(self, ids: Sequence[str], *, whole: bool) -> Iterator[DeadLetter]:
        return map(_letter, self._in_steps("dead_read", ids, whole=whole))

    def scan_dead(self, cursor: list[str] | None, *, whole: bool) -> Step[DeadLetter]:
        """Newest first, so a scan never meets a letter that was parked after it began."""
        rows, examined, after = self.run("dead_scan", after=cursor, whole=whole)
        return Step(list(map(_letter, rows)), examined, after and list(map(text_of, after)))

    def act_on_dead(self, action: Action, selection: Selection) -> Iterator[tuple[str, Outcome]]:
        """Send letters back or delete them, each in one atomic step."""
        return self._order("dead_clear", selection, action=action)

    def clear_dead_until(self, action: Action, cutoff: str) -> Iterator[tuple[str, Outcome]]:
        while outcomes := self.run("dead_clear", action=action, cutoff=cutoff)[1]:
            yield from ((text_of(each), outcome.decode()) for each, outcome in outcomes)


def _letter(row: list[Any]) -> DeadLetter:
    message_id, data, size, reason, error, failures, crashes, delivery, at, task, cause, stamp = row
    reason, error = text_of(reason), text_of(error)
    if cause:
        cause = text_of(cause)
    else:
        cause = tracebacks.cause_in(error) if error and reason.startswith(_RAISED) else reason
    return DeadLetter(
        id=text_of(message_id),
        data=data,
        size=size,
        reason=reason,
        error=error,
        failures=failures,
        crashes=crashes,
        delivery=delivery,
        parked_at=at / 1000,
        task=task and text_of(task),
        cause=cause,
        stamp=text_of(stamp or b""),
    )
