"""What Redis would know of a test's messages, joins and schedules."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from workers.api.stand_in import Addressed, Destination
from workers.core.codec import Codec
from workers.core.envelope import Envelope, field_of
from workers.core.errors import InvalidMessageError
from workers.declarations.task_spec import task_named_in
from workers.features.ids.options import chosen_id
from workers.features.joins.state import JoinState, JoinStatus
from workers.features.joins.store import JoinRecord
from workers.features.results.options import KEEP_FIELD
from workers.features.results.state import TaskState
from workers.features.results.store import Record
from workers.testing.memory import bridges
from workers.testing.memory.schedules import MemoryStore

T = TypeVar("T")

_UNTYPED = Codec[Any](Any)


@dataclass(eq=False)
class Stored:
    queue: Destination
    envelope: Envelope
    id: str
    state: TaskState = field(default_factory=lambda: TaskState("pending"))
    result: bytes | None = None
    deliveries: int = 0
    member_of: "StoredJoin | None" = None
    joined: JoinState | None = None  # for a join's callback
    depth: int = 0  # how many follow-ups have led to it
    on_cancel: Callable[[], None] = lambda: None  # while it runs

    @classmethod
    def of(cls, message: Addressed, **more: Any) -> "Stored":
        queue, envelope = message
        return cls(queue, envelope, chosen_id(envelope) or uuid.uuid4().hex, **more)

    @property
    def is_live(self) -> bool:
        return self.state.status in ("pending", "processing")

    @property
    def is_known(self) -> bool:
        """Live, parked or kept."""
        is_kept = field_of(self.envelope.fields, KEEP_FIELD) is not None
        return self.is_live or self.state.status == "failed" or is_kept

    def message(self) -> Any:
        return self.queue.spec.codec.receive(self.envelope.payload, self.envelope.hints)

    def record(self) -> Record:
        task = task_named_in(self.envelope.payload) or ""
        return Record(task, self.state, self.result, self.envelope.encoded, self.deliveries)


@dataclass
class StoredJoin:
    callbacks: Sequence[Addressed]
    members: list[Stored] = field(default_factory=list)
    ended: int = 0
    is_cancelled: bool = False

    def state(self) -> JoinState:
        succeeded = sum(each.state.status == "succeeded" for each in self.members)
        total, status = len(self.members), self._status(succeeded)
        return JoinState(total, succeeded, self.ended - succeeded, status, self._results)

    def _status(self, succeeded: int) -> JoinStatus:
        if self.is_cancelled:
            return "cancelled"
        if self.ended < len(self.members):
            return "open"
        return "succeeded" if succeeded == self.ended else "failed"

    def _results(self) -> Iterator[Any]:
        return (_UNTYPED.decode(each.result or b"null") for each in self.members)


class Ledger:
    """It keeps messages, and runs none."""

    def __init__(self) -> None:
        self.joins = Joins(self)
        self._messages: dict[tuple[object, str], Stored] = {}
        self._schedules: dict[object, MemoryStore] = {}

    def add(self, messages: Sequence[Addressed]) -> list[str]:
        return [self.keep(Stored.of(message)).id for message in messages]

    async def aadd(self, messages: Sequence[Addressed]) -> list[str]:
        return self.add(messages)

    def add_join(self, members: Sequence[Addressed], callbacks: Sequence[Addressed]) -> str:
        return self.joins.add(members, callbacks)[0]

    async def aadd_join(self, members: Sequence[Addressed], callbacks: Sequence[Addressed]) -> str:
        return self.add_join(members, callbacks)

    def schedules(self, queue: Destination) -> MemoryStore:
        def is_live(message_id: str) -> bool:
            return bool((found := self.find(queue, message_id)) and found.is_live)

        return self._schedules.setdefault(queue.spec.identity, MemoryStore(queue, self, is_live))

    def length(self, queue: Destination) -> int:
        own = (each for (of, _), each in self._messages.copy().items() if of == queue.spec.identity)
        return sum(each.is_live for each in own)

    def read(self, queue: Destination, message_id: str) -> Record | None:
        found = self.find(queue, message_id)
        return found.record() if found else None

    def cancel(self, queue: Destination, message_id: str, *, running: bool) -> bool:
        found = self.find(queue, message_id)
        if found and found.state.status == "pending":
            self.cancel_waiting(found)
            return True
        if found and found.state.status == "processing" and running:
            found.on_cancel()
            return True
        return False

    async def offload(self, call: Callable[[], T]) -> T:
        return await bridges.call_sync(call)

    def find(self, queue: Destination, message_id: str) -> Stored | None:
        found = self._messages.get((queue.spec.identity, message_id))
        return found if found and found.is_known else None

    def keep(self, message: Stored) -> Stored:
        """Returns it, or the one that stands for it."""
        if first := self.find(message.queue, message.id):
            if message.envelope.terms.get("id_of") not in (None, first.record().task):
                raise InvalidMessageError("a message of another task has that id")
            return first
        self._messages[message.queue.spec.identity, message.id] = message
        return message

    def cancel_waiting(self, message: Stored) -> None:
        self.end(message, replace(message.state, status="cancelled"))

    def end(self, message: Stored, state: TaskState) -> None:
        message.state = state
        if message.member_of:
            message.member_of.ended += 1


class Joins:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._joins: dict[str, StoredJoin] = {}

    def add(
        self, members: Sequence[Addressed], callbacks: Sequence[Addressed], depth: int = 0
    ) -> tuple[str, StoredJoin]:
        join_id, join = uuid.uuid4().hex, StoredJoin(callbacks)
        for member in members:
            join.members.append(self._ledger.keep(Stored.of(member, member_of=join, depth=depth)))
        self._joins[join_id] = join
        return join_id, join

    def read(self, ids: Sequence[str]) -> list[JoinRecord]:
        return [JoinRecord(each, self._joins[each].state(), None, []) for each in ids]

    def cancel(self, join_id: str) -> bool:
        join = self._joins[join_id]
        if join.state().status != "open":
            return False
        join.is_cancelled = True
        for member in join.members:
            self._ledger.cancel(member.queue, member.id, running=True)
        return True

    async def offload(self, call: Callable[[], T]) -> T:
        return await self._ledger.offload(call)
