"""Finds a queue's list, or a message in any of them. A queue of Celery's has more of both."""

from collections.abc import Iterator, Sequence
from typing import Any

from supervisor.reports.contents import Item, known_id
from supervisor.reports.lists import Filter, Kept, Letters, Lister, Messages
from supervisor.reports.search import matching
from workers.broker.inspect.admin import Admin
from workers.broker.inspect.listing import Outcome, Selection, Step
from workers.broker.inspect.messages import ENDED, Message
from workers.contrib.celery import waiting


def messages_in(admin: Admin, state: str | None = None, reach: int | None = None) -> Lister:
    if state in ENDED:
        return Kept(admin)
    return _CeleryMessages(admin, reach) if waiting.is_of_celery(admin) else Messages(admin)


def look_up(admin: Admin, message_id: str, reach: int | None = None) -> Item | None:
    """The whole message, in whichever list. They are asked in the order in which it moves."""
    for lister in messages_in(admin, reach=reach), Letters(admin), Kept(admin):
        for item in lister.read([message_id], whole=True):
            return item
    return None


def own_ids(lister: Lister, ids: Sequence[str]) -> list[str]:
    """Replaces each id that Celery gave a task by those of its messages, which takes a scan."""
    if not waiting.is_of_celery(lister.admin):
        return list(ids)
    ours = {item.id for item in lister.read(ids, whole=False)}
    others: dict[str, list[str]] = {each: [] for each in ids if each not in ours}
    for item in matching(lister, Filter(), None, whole=False) if others else ():
        others.get(known_id(item), []).append(item.id)
    return list(dict.fromkeys(own for each in ids for own in others.get(each) or [each]))


class _CeleryMessages(Messages):
    """It goes on as far as `reach` into the lists in which Celery's tasks wait."""

    def __init__(self, admin: Admin, reach: int | None) -> None:
        super().__init__(admin)
        self._waiting = waiting.Waiting(admin, reach)

    def step(self, cursor: Any, wanted: Filter, *, whole: bool) -> Step[Message]:
        if isinstance(cursor, waiting.Cursor):
            return self._waiting.scan(cursor, whole=whole or bool(wanted.match))
        step = super().step(cursor, wanted, whole=whole)
        if step.cursor is None and wanted.state in (None, "ready"):
            return step._replace(cursor=self._waiting.start())
        return step

    def read(self, ids: Sequence[str], *, whole: bool) -> Iterator[Message]:
        unseen = dict.fromkeys(ids)
        for message in super().read(ids, whole=whole):
            unseen.pop(message.id, None)
            yield message
        listed = [each for each in unseen if waiting.is_waiting(self.admin, each)]
        yield from self._waiting.read(listed, whole=whole)

    def act(self, action: Any, selection: Selection) -> Iterator[tuple[str, Outcome]]:
        listed = []
        for message_id, outcome in super().act(action, selection):
            if outcome == "gone" and waiting.is_waiting(self.admin, message_id):
                listed.append(message_id)
            else:
                yield message_id, outcome
        yield from self._waiting.act(action, listed)
