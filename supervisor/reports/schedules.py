"""A queue's schedules, as plain data."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from workers.broker.inspect.admin import Admin
from workers.core.text import counted
from workers.declarations import registry
from workers.features.schedules import declared
from workers.features.schedules.catalogue import Catalogue
from workers.features.schedules.records import ScheduleState, task_is_gone
from workers.features.schedules.store import RedisStore


def catalogue_of(admin: Admin) -> Catalogue:
    key = admin.keys.stream
    own = {each.name: each.definition for each in declared.schedules([key])}
    return Catalogue(key, RedisStore(admin.address, admin.keys, admin.group), own)


def declared_in(admin: Admin) -> list[dict[str, Any]]:
    """Those of the imported app, for `status`. One that is paused has no `next_at`."""
    catalogue, own = catalogue_of(admin), declared.schedules([admin.keys.stream])
    states = catalogue.read([schedule.name for schedule in own])
    return [
        {"name": each.name, "rule": each.rule, "next_at": each.next and each.next.timestamp()}
        for each in states
    ]


def troubled_in(admin: Admin) -> dict[str, Any] | None:
    """The `count` of stored ones that could not fire, with the `name` and `problem` of one."""
    count, first = RedisStore(admin.address, admin.keys, admin.group).troubled()
    if not (first and first.problem):  # it may just have been deleted or mended
        return None
    return {"count": count, "name": first.name, "problem": first.problem}


def trouble_with(troubled: Mapping[str, Any]) -> str:
    """What `troubled_in` found, as the rest of a sentence about its queue."""
    return (
        f"has {counted(troubled['count'], 'schedule')} that cannot fire, such as "
        f"{troubled['name']!r}: {troubled['problem']}"
    )


def described(key: str, state: ScheduleState) -> dict[str, Any]:
    """Times are in seconds since the epoch."""
    times = {"next": state.next, "last": state.last}
    fields = asdict(state) | {name: at and at.timestamp() for name, at in times.items()}
    return fields | {"problem": state.problem or _foreseen(key, state.task)}


def _foreseen(key: str, task: str | None) -> str | None:
    """Workers find out at the next tick that a task is gone. With the app, it is known now."""
    for consumer in registry.consumers():
        if task and consumer.key == key and not consumer.handler and task not in consumer.tasks:
            return task_is_gone(task)
    return None
