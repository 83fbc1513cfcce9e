"""A queue's schedules in Redis, as producers and operators read and change them."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from workers.broker.enqueue.outgoing import new_id
from workers.broker.pooled import Pooled
from workers.broker.replies import text_of
from workers.broker.scripts import unpack
from workers.features.schedules import scripts
from workers.features.schedules.records import Definition, Record
from workers.features.schedules.rules import read_rule
from workers.features.schedules.timing import remembered_for


class Listed(NamedTuple):
    now: int
    records: list[Record]
    matching: int = 0  # how many stored ones have the prefix


class Ran(NamedTuple):
    id: str
    is_new: bool  # or else the last message has not ended, and must not be overlapped


class Store(Protocol):
    """`own` is the schedule as this process declares it, which Redis may not know yet."""

    def read(self, names: Sequence[str], /) -> Listed: ...
    def declared_names(self) -> list[str]: ...
    def stored_after(self, name: str, count: int, /) -> Listed: ...
    def stored_from(self, prefix: str, offset: int, count: int, /) -> Listed: ...
    def set(self, name: str, definition: Definition, /) -> bool: ...
    def delete(self, name: str, /) -> Literal["deleted", "unknown", "declared"]: ...
    def pause(self, name: str, own: Definition | None, /, *, paused: bool) -> bool: ...
    def enqueue_now(self, name: str, own: Definition | None, /) -> Ran | None: ...


class RedisStore(Pooled):
    def read(self, names: Sequence[str]) -> Listed:
        return self._list(names=names)

    def declared_names(self) -> list[str]:
        return list(map(text_of, self.call(("ZRANGE", f"{self.keys.prefix}schedule:", 0, -1))))

    def troubled(self) -> tuple[int, Record | None]:
        """How many could not fire, and the one that has not for longest."""
        index = f"{self.keys.prefix}schedules:problems"
        if not (names := self.call(("ZRANGE", index, 0, 0))):
            return 0, None
        return self.call(("ZCARD", index)), self.read([text_of(names[0])]).records[0]

    def stored_after(self, name: str, count: int) -> Listed:
        return self._list(after=name, count=count)

    def stored_from(self, prefix: str, offset: int, count: int) -> Listed:
        return self._list(prefix=prefix, offset=offset, count=count)

    def set(self, name: str, definition: Definition) -> bool:
        """False if a replica declares it."""
        rule = definition.rule
        upcoming = rule.after(self.read([]).now)
        setting = scripts.SetSchedule(
            name=name, rule=str(rule), next=upcoming, definition=definition.described()
        )
        return bool(self.store(setting))

    def delete(self, name: str) -> Any:
        return text_of(self.run(scripts.DeleteSchedule(name=name)))

    def pause(self, name: str, own: Definition | None, *, paused: bool) -> bool:
        """False if there is no such schedule."""
        now, (record,), _ = self.read([name])
        try:
            upcoming = read_rule(record.rule).after(now)
        except ValueError:
            upcoming = now
        keep = remembered_for(own.rule, now) if own else None
        pausing = scripts.PauseSchedule(
            name=name, paused=paused, rule=record.rule, next=upcoming, keep=keep
        )
        return bool(self.run(pausing))

    def enqueue_now(self, name: str, own: Definition | None) -> Ran | None:
        keep = remembered_for(own.rule, self.read([]).now) if own else None
        definition = own.described() if own else None
        ran = self.store(
            scripts.RunSchedule(name=name, id=new_id(), definition=definition, keep=keep)
        )
        return Ran(text_of(ran[0]), bool(ran[1])) if ran else None

    def _list(self, **which: Any) -> Listed:
        listed: Mapping[str, Any] = unpack(self.run(scripts.ListSchedules(**which)))
        records = list(map(Record.unpacked, listed["records"]))
        return Listed(listed["now"], records, listed["matching"])
