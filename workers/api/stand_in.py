"""Lets an app's tests put something else in Redis's place, for every producer of the process."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Protocol, TypeAlias, TypeVar

from workers.core.envelope import Envelope
from workers.declarations.consumer import Consumer
from workers.declarations.queue_spec import QueueSpec
from workers.features.joins.store import JoinRecord
from workers.features.results.store import Record
from workers.features.schedules.records import Definition
from workers.features.schedules.store import Ran, Store

T = TypeVar("T")


class Destination(Protocol):
    """A queue, as a `Client` knows it."""

    spec: QueueSpec[Any]

    def consumer(self) -> Consumer: ...


Addressed: TypeAlias = tuple[Destination, Envelope]


class Joins(Protocol):
    """What a join's handle needs."""

    def read(self, ids: Sequence[str], /) -> list[JoinRecord]: ...
    def cancel(self, join_id: str, /) -> bool: ...
    async def offload(self, call: Callable[[], T], /) -> T: ...


class ScheduleStore(Store, Protocol):
    async def arun(self, name: str, own: Mapping[str, Definition], /) -> Ran: ...


class StandIn(Protocol):
    """A join's `callbacks` are its `then` and any `otherwise`."""

    @property
    def joins(self) -> Joins: ...
    def add(self, messages: Sequence[Addressed]) -> list[str]: ...
    async def aadd(self, messages: Sequence[Addressed]) -> list[str]: ...
    def add_join(self, members: Sequence[Addressed], callbacks: Sequence[Addressed]) -> str: ...
    async def aadd_join(
        self, members: Sequence[Addressed], callbacks: Sequence[Addressed]
    ) -> str: ...
    def schedules(self, queue: Destination) -> ScheduleStore: ...
    def length(self, queue: Destination) -> int: ...
    def read(self, queue: Destination, message_id: str) -> Record | None: ...
    def cancel(self, queue: Destination, message_id: str, *, running: bool) -> bool: ...
    async def offload(self, call: Callable[[], T], /) -> T: ...


current: StandIn | None = None


@contextmanager
def installed(stand_in: StandIn) -> Iterator[None]:
    """Not a context variable, since the code under test may enqueue from threads of its own."""
    global current
    outer, current = current, stand_in
    try:
        yield
    finally:
        current = outer
