"""All of a queue's schedules: those in its store, and those that this process declares."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from workers.core.errors import ConfigurationError
from workers.core.text import plain
from workers.features.schedules.records import (
    Definition,
    Record,
    ScheduleState,
    UnknownScheduleError,
)
from workers.features.schedules.store import Listed, Ran, Store

_LONGEST_NAME = 1024
_PAGE = 200


@dataclass(frozen=True)
class Catalogue:
    """Declared schedules come first in a list, and each kind is in the order of its names."""

    key: str
    _store: Store
    _own: Mapping[str, Definition]

    def get(self, name: str) -> ScheduleState | None:
        return next(iter(self.read([_text(name)])), None)

    def read(self, names: Sequence[str]) -> list[ScheduleState]:
        """Those of them that exist."""
        pages = (names[start : start + _PAGE] for start in range(0, len(names), _PAGE))
        return [state for page in pages for state in self._states(self._store.read(page))]

    def pages(self) -> Iterator[list[ScheduleState]]:
        """One that is there throughout is given once, whatever else is set or deleted."""
        declared = self._declared_names()
        yield self.read(declared)
        after = ""
        while (listed := self._store.stored_after(after, _PAGE)).records:
            yield self._states(listed, but=declared)
            after = listed.records[-1].name

    def count(self, prefix: str = "") -> int:
        return len(self._declared_names(prefix)) + self._store.stored_from(prefix, 0, 0).matching

    def page(self, prefix: str, offset: int, count: int) -> list[ScheduleState]:
        """Of those whose names begin so."""
        declared = self._declared_names(prefix)
        first = declared[offset : offset + count]
        states = self.read(first)
        if room := count - len(first):
            stored = self._store.stored_from(prefix, max(0, offset - len(declared)), room)
            states += self._states(stored, but=declared)
        return states

    def set(self, name: str, definition: Definition) -> None:
        if (name := _text(name)) in self._own or not self._store.set(_checked(name), definition):
            raise self._is_declared(name)

    def delete(self, name: str) -> bool:
        outcome = "declared" if (name := _text(name)) in self._own else self._store.delete(name)
        if outcome == "declared":
            raise self._is_declared(name)
        return outcome == "deleted"

    def pause(self, name: str, *, paused: bool) -> None:
        name = _text(name)
        if not self._store.pause(name, self._own.get(name), paused=paused):
            raise is_unknown(self.key, name)

    def run(self, name: str) -> Ran:
        name = _text(name)
        if not (ran := self._store.enqueue_now(name, self._own.get(name))):
            raise is_unknown(self.key, name)
        return ran

    def _declared_names(self, prefix: str = "") -> list[str]:
        names = {*self._own, *self._store.declared_names()}
        return sorted(name for name in names if name.startswith(prefix))

    def _states(self, listed: Listed, but: Sequence[str] = ()) -> list[ScheduleState]:
        records = (self._as_declared(each) for each in listed.records if each.name not in but)
        return [record.state(listed.now) for record in records if record.exists]

    def _as_declared(self, record: Record) -> Record:
        if not (own := self._own.get(record.name)):
            return record
        since = record.since if record.rule == str(own.rule) else 0
        return replace(own.applied_to(record), since=since, is_declared=True, problem=None)

    def _is_declared(self, name: str) -> ConfigurationError:
        return ConfigurationError(
            f"schedule {name!r:.80} of queue {self.key!r} is declared in code: change it there, or "
            "pause it. Its name is free 90 s after the last replica that declares it has stopped"
        )


def is_unknown(key: str, name: str) -> UnknownScheduleError:
    return UnknownScheduleError(f"queue {key!r} has no schedule named {name!r:.80}")


def _text(name: object) -> str:
    if not (isinstance(name, str) and name):
        raise ConfigurationError(
            f"a schedule's name must be text such as 'digest-7', not {name!r:.80}"
        )
    return plain(name)


def _checked(name: str) -> str:
    try:
        if len(name.encode()) <= _LONGEST_NAME:
            return name
    except UnicodeEncodeError:
        pass
    raise ConfigurationError(
        f"a schedule's name must be valid text of at most {_LONGEST_NAME:,} bytes, not {name!r:.80}"
    )
