"""Unfinished joins, and what each waits for, as plain data."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from workers.broker.inspect.admin import Admin
from workers.features.joins.store import JoinRecord, JoinStore

_SAMPLE_IN_A_LIST, _SAMPLE_OF_ONE = 5, 100
# What needs someone comes first.
_URGENCY = ("parked", "gone", "running", "waiting", "delayed")


def store_of(admin: Admin) -> JoinStore:
    """A join belongs to the queue of its first member."""
    return JoinStore(admin.address, admin.keys)


def unfinished(admins: Mapping[str, Admin]) -> Iterator[dict[str, Any]]:
    for key, admin in admins.items():
        for record in store_of(admin).unfinished(_SAMPLE_IN_A_LIST):
            yield _described(key, record)


def page(admin: Admin, offset: int, size: int) -> list[dict[str, Any]]:
    """Of one queue's unfinished joins, the oldest first."""
    records = islice(store_of(admin).unfinished(_SAMPLE_IN_A_LIST, offset), size)
    return [_described(admin.keys.stream, record) for record in records]


def find(admins: Mapping[str, Admin], join_id: str) -> dict[str, Any] | None:
    for key, admin in admins.items():
        for record in store_of(admin).read([join_id], _SAMPLE_OF_ONE):
            return _described(key, record)
    return None


def _described(key: str, record: JoinRecord) -> dict[str, Any]:
    state = record.state
    awaited = sorted(record.waits_for, key=lambda each: (_URGENCY.index(each.state), each.id))
    return {
        "id": record.id,
        "queue": key,
        "status": state.status,
        "cancelled": record.is_cancelled,
        "total": state.total,
        "succeeded": state.succeeded,
        "failed": state.failed,
        "made_at": record.made_at,
        "waits_for": [each._asdict() for each in awaited],
    }
