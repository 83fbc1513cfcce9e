"""The tasks that wait in Celery's own lists, as an operator reads them and acts on them.

Each goes by a digest of its envelope until a worker takes it in. A list has no index, so finding
one is a scan. Nothing here needs Celery, or decodes a message's body.
"""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import starmap
from typing import Any, NamedTuple

from workers.broker.inspect.listing import Outcome, Step
from workers.broker.inspect.messages import Action, Message, message_in
from workers.broker.pooled import Pooled
from workers.broker.replies import text_of
from workers.broker.scripts import Script

_ID_PREFIX = "list-"


class ScanList(Script[tuple[list[Any], int, int, bytes | None, int]], file="waiting_scan.lua"):
    """Describe the next of one list, or carry out an `action` on them; with `ids`, only those.

    Returns the rows, how many it looked at, and the next `passed`, `anchor` and `is_lost`.
    """

    list: str
    first_list: str
    passed: int
    anchor: bytes | None
    is_lost: bool
    ids: Mapping[str, bool] | None
    action: Action | None
    whole: bool


class Cursor(NamedTuple):
    """The lists that are left, each with how many more to look at; and a place in the first."""

    lists: Sequence[tuple[str, int]]
    first_list: str
    passed: int = 0
    anchor: bytes | None = None
    is_lost: bool = False


def is_of_celery(queue: Pooled) -> bool:
    return "celery:" in queue.keys.stream


def is_waiting(queue: Pooled, message_id: str) -> bool:
    """Whether an id may be that of a task in a list."""
    return is_of_celery(queue) and message_id.startswith(_ID_PREFIX)


class Waiting:
    """`reach` bounds how far into each list it looks."""

    def __init__(self, queue: Pooled, reach: int | None) -> None:
        self._queue = queue
        self._reach = reach

    def start(self) -> Cursor | None:
        """A scan looks at no more than each list has now. None if they are empty."""
        queue = self._queue
        published = is_of_celery(queue) and queue.call(("GET", queue.keys.prefix + "celery:lists"))
        names = json.loads(published or "[]")
        lengths = [(name, queue.call(("LLEN", name))) for name in names]
        lists = [(name, min(length, self._reach or length)) for name, length in lengths if length]
        return Cursor(lists, names[0]) if lists else None

    def scan(self, cursor: Cursor, *, whole: bool) -> Step[Message]:
        rows, examined, after = self._step(cursor, None, None, whole=whole)
        return Step(list(starmap(message_in, rows)), examined, after)

    def read(self, ids: Collection[str], *, whole: bool) -> Iterator[Message]:
        return starmap(message_in, self._rows_of(ids, None, whole=whole))

    def act(self, action: Action, ids: Collection[str]) -> Iterator[tuple[str, Outcome]]:
        unseen = dict.fromkeys(ids)
        for message_id, outcome in self._rows_of(ids, action, whole=False):
            unseen.pop(text_of(message_id), None)
            yield text_of(message_id), outcome.decode()
        for message_id in unseen:
            yield message_id, "gone"

    def _rows_of(
        self, ids: Collection[str], action: Action | None, *, whole: bool
    ) -> Iterator[Any]:
        cursor, left = self.start() if ids else None, len(ids)
        while cursor and left > 0:
            rows, _, cursor = self._step(cursor, dict.fromkeys(ids, True), action, whole=whole)
            left -= len(rows)
            yield from rows

    def _step(
        self, cursor: Cursor, ids: Mapping[str, bool] | None, action: Action | None, *, whole: bool
    ) -> Step[Any]:
        (name, left), *others = cursor.lists
        rows, examined, passed, anchor, is_lost = self._queue.run(
            ScanList(
                list=name,
                first_list=cursor.first_list,
                passed=cursor.passed,
                anchor=cursor.anchor,
                is_lost=cursor.is_lost,
                ids=ids,
                action=action,
                whole=whole,
            )
        )
        if is_lost or 0 < examined < left:
            lists = [(name, left - examined), *others]
            after = Cursor(lists, cursor.first_list, passed, anchor, bool(is_lost))
            return Step(rows, examined, after)
        return Step(rows, examined, Cursor(others, cursor.first_list) if others else None)
