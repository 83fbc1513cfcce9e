"""What Redis would know of a test's schedules. They never tick."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Literal

from workers.api.stand_in import Addressed, Destination, StandIn
from workers.features.schedules.catalogue import is_unknown
from workers.features.schedules.records import Definition, Record
from workers.features.schedules.store import Listed, Ran


class MemoryStore:
    def __init__(
        self, queue: Destination, stand_in: StandIn, is_live: Callable[[str], bool]
    ) -> None:
        self._queue = queue
        self._stand_in = stand_in
        self._is_live = is_live
        self._records: dict[str, Record] = {}
        self._stored: dict[str, Definition] = {}

    def read(self, names: Sequence[str]) -> Listed:
        return Listed(_now(), list(map(self._record, names)))

    def declared_names(self) -> list[str]:
        return []

    def stored_after(self, name: str, count: int) -> Listed:
        return self.read([each for each in sorted(self._stored) if each > name][:count])

    def stored_from(self, prefix: str, offset: int, count: int) -> Listed:
        names = sorted(name for name in self._stored if name.startswith(prefix))
        return self.read(names[offset : offset + count])._replace(matching=len(names))

    def set(self, name: str, definition: Definition) -> bool:
        self._stored[name] = definition
        self._records[name] = replace(definition.applied_to(self._record(name)), is_stored=True)
        return True

    def delete(self, name: str) -> Literal["deleted", "unknown"]:
        self._records.pop(name, None)
        return "deleted" if self._stored.pop(name, None) else "unknown"

    def pause(self, name: str, own: Definition | None, *, paused: bool) -> bool:
        if exists := bool(own or name in self._stored):
            self._records[name] = replace(self._record(name), is_paused=paused)
        return exists

    def enqueue_now(self, name: str, own: Definition | None) -> Ran | None:
        if not (definition := own or self._stored.get(name)):
            return None
        return self._overlapped(name, definition) or self._ran(
            name, self._stand_in.add(self._message(definition))
        )

    async def arun(self, name: str, own: Mapping[str, Definition]) -> Ran:
        """So that an async handler runs on the caller's event loop."""
        if not (definition := own.get(name) or self._stored.get(name)):
            raise is_unknown(self._queue.spec.key, name)
        return self._overlapped(name, definition) or self._ran(
            name, await self._stand_in.aadd(self._message(definition))
        )

    def _record(self, name: str) -> Record:
        return self._records.get(name, Record(name))

    def _message(self, definition: Definition) -> list[Addressed]:
        return [(self._queue, definition.envelope)]

    def _overlapped(self, name: str, definition: Definition) -> Ran | None:
        last_id = self._record(name).last_id
        if last_id and not definition.overlap and self._is_live(last_id):
            return Ran(last_id, is_new=False)
        return None

    def _ran(self, name: str, ids: Sequence[str]) -> Ran:
        self._records[name] = replace(self._record(name), last=_now(), last_id=ids[0])
        return Ran(ids[0], is_new=True)


def _now() -> int:
    return time.time_ns() // 1_000_000
