"""The base of all that one worker asks of its queue, on a connection of its own."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol, TypeVar, cast

from workers.broker.keys import keys_of
from workers.broker.scripts import Script
from workers.redis.connection import Connection, unless_refused
from workers.redis.pipelining import Exchange, Request
from workers.redis.scripts import Command

T = TypeVar("T")

_ENTRIES_PER_SCRIPT = 330


class Options(Protocol):
    """What the broker needs of a queue's options. Durations are in seconds."""

    @property
    def consumer_group(self) -> str: ...
    @property
    def group_is_chosen(self) -> bool: ...
    @property
    def visibility_timeout(self) -> float: ...
    @property
    def invalid_timeout(self) -> float: ...
    @property
    def poll_interval(self) -> float: ...
    @property
    def max_crashes(self) -> int: ...
    def poll_terms(self) -> Mapping[str, object]: ...


class WorkerStore:
    def __init__(self, connection: Connection, key: str, options: Options, worker: str) -> None:
        self.connection = connection
        self.keys = keys_of(key)
        self._options = options
        self.group = options.consumer_group
        self._worker = worker

    def _command(self, script: Script[T]) -> Command:
        return script.on(self.keys, self.group)

    def _run(self, script: Script[T]) -> T:
        return cast(T, self.connection.call(self._command(script)))

    def _running(self, script: Script[T]) -> Exchange[T]:
        return cast(T, unless_refused((yield Request([self._command(script)])))[0])


def in_chunks(entries: Sequence[T]) -> Iterator[Sequence[T]]:
    """As many at a time as keep a script short."""
    size = _ENTRIES_PER_SCRIPT
    return (entries[at : at + size] for at in range(0, len(entries), size))
