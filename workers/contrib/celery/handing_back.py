"""Undoes the move: all that waits here goes back to Celery's own lists."""

from collections.abc import Iterator
from typing import NamedTuple

from workers import config
from workers.broker.inspect.admin import Admin
from workers.broker.replies import pairs, text_of
from workers.contrib.celery.node import Node
from workers.contrib.celery.scripts import HandBack
from workers.core.envelope import ID_FIELD
from workers.core.errors import WorkqueueError

_AT_ONCE = 50


class Handed(NamedTuple):
    key: str
    returned: int
    left: int  # they must not start again, or Celery has yet to hear how they ended
    dead: int


def hand_back(node: Node) -> Iterator[Handed]:
    settings, broker = config.current(), node.broker
    address, keys = broker.address(), {n: broker.key_of(n) for n in node.queues}
    admins = {n: Admin(address, k, settings.for_queue(k).consumer_group) for n, k in keys.items()}
    for name, admin in admins.items():
        if any(each.silent_for < each.visibility_timeout for each in admin.roster().workers):
            raise WorkqueueError(
                f"{keys[name]} still has workers, which would take its messages again: stop them "
                "first. Those that were killed count for one visibility timeout"
            )
    late = {name: True for name, task in node.app.tasks.items() if task.acks_late}
    for name, admin in admins.items():
        returned = left = 0
        for ids in _newest_first(admin):
            counts = admin.run(HandBack(ids=ids, list=broker.lists_of(name)[0], acked_late=late))
            returned, left = returned + counts[0], left + counts[1]
        yield Handed(keys[name], returned, left, admin.stats().dead)


def _newest_first(admin: Admin) -> Iterator[list[str]]:
    for place in "delayed", "backlog":
        key = admin.keys.prefix + place
        # From the end, so that those which are removed do not move the rest.
        for last in range(admin.call(("ZCARD", key)) - 1, -1, -_AT_ONCE):
            ids = admin.call(("ZRANGE", key, max(0, last - _AT_ONCE + 1), last))
            yield [text_of(each) for each in reversed(ids)]
    before = b"+"
    while entries := admin.call(("XREVRANGE", admin.keys.stream, before, "-", "COUNT", _AT_ONCE)):
        yield [text_of(dict(pairs(fields)).get(ID_FIELD, entry)) for entry, fields in entries]
        before = b"(" + entries[-1][0]
