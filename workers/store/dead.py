"""A queue's dead letters."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from workers.store.pool import Pooled

Action: TypeAlias = Literal["retry", "purge"]

_IDS_PER_CALL = 100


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
    task: str | None = None
    cause: str = ""


class DeadCount(NamedTuple):
    """An order with this `cutoff` reaches these letters, and none that is parked later."""

    total: int
    cutoff: str


class DeadLetters(Pooled):
    def count_dead(self) -> DeadCount:
        total, cutoff = self.run("dead_count")
        return DeadCount(total, cutoff.decode())

    def dead_ids(self, offset: int, count: int) -> list[str]:
        """Newest first."""
        found = self.call(("ZREVRANGE", self.keys.prefix + "dead", offset, offset + count - 1))
        return [text_of(message_id) for message_id in found]

    def dead_letters(self, ids: Sequence[str], *, whole: bool) -> Iterator[DeadLetter]:
        rows = self._in_steps("dead_read", ids, whole=whole)
        for (
            message_id,
            data,
            size,
            reason,
            error,
            failures,
            crashes,
            delivery,
            at,
            task,
            cause,
        ) in rows:
            texts, counts = (text_of(reason), text_of(error)), (failures, crashes, delivery)
            yield DeadLetter(
                text_of(message_id),
                data,
                size,
                *texts,
                *counts,
                at / 1000,
                task and text_of(task),
                text_of(cause),
            )

    def clear_dead(self, action: Action, ids: Sequence[str]) -> Iterator[str]:
        """Send letters back or delete them, each in one atomic step. Yields each id when done."""
        return map(text_of, self._in_steps("dead_clear", ids, action=action))

    def clear_dead_until(self, action: Action, cutoff: str) -> Iterator[str]:
        got_through = 1
        while got_through:
            got_through, found = self.run("dead_clear", action=action, cutoff=cutoff)
            yield from map(text_of, found)

    def _in_steps(self, script: str, ids: Sequence[str], **named: object) -> Iterator[Any]:
        done = 0
        while done < len(ids):
            got_through, results = self.run(script, ids=ids[done : done + _IDS_PER_CALL], **named)
            done += got_through
            yield from results


def text_of(raw: bytes) -> str:
    return raw.decode(errors="replace")
