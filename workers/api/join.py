"""Runs a callback when many messages have ended."""

from collections.abc import Iterable
from typing import Any

from workers.api.client import BaseQueue, client_of, require_one_step
from workers.api.prepared import Prepared, parts_of
from workers.broker.enqueue.outgoing import Outgoing
from workers.broker.keys import keys_of
from workers.core.envelope import Envelope
from workers.core.errors import ConfigurationError
from workers.declarations.task_spec import TaskCodec, task_named_in
from workers.features.joins.state import JoinState
from workers.features.joins.store import JoinPlan, JoinStore
from workers.features.results.state import UnknownMessageError
from workers.redis.address import Address
from workers.telemetry import propagation, tracing

_MOST_MEMBERS = 1_000_000


class JoinHandle:
    def __init__(self, store: JoinStore, id: str) -> None:
        self.id = id
        self._store = store

    def __repr__(self) -> str:
        return f"<JoinHandle {self.id}>"

    def state(self) -> JoinState:
        """Raises `UnknownMessageError` once the callback has ended, when nothing is kept."""
        for record in self._store.read([self.id]):
            return record.state
        raise UnknownMessageError(f"join {self.id} has ended, and its callback too")

    def cancel(self) -> bool:
        """Cancel the members that have not ended, so `then` never runs. False if it had ended."""
        return self._store.cancel(self.id)

    async def astate(self) -> JoinState:
        return await self._store.offload(self.state)

    async def acancel(self) -> bool:
        return await self._store.offload(self.cancel)


class Join:
    """When all `members` have ended, `then` is enqueued if all succeeded, or else `otherwise`.

    It can be enqueued any number of times, and each is a join of its own.
    """

    def __init__(
        self, members: Iterable[Prepared], *, then: Prepared, otherwise: Prepared | None = None
    ) -> None:
        self._callbacks = [parts_of(then), *([] if otherwise is None else [parts_of(otherwise)])]
        self._members: list[tuple[BaseQueue[Any], Envelope]] = []
        for member in members:
            if len(self._members) == _MOST_MEMBERS:
                raise ConfigurationError(f"a join takes {_MOST_MEMBERS:,} members: join in stages")
            self._members.append(_checked_member(*parts_of(member)))

    def __repr__(self) -> str:
        return f"<Join of {len(self._members):,}>"

    def enqueue(self) -> JoinHandle:
        """No member starts until the whole join is stored."""
        store = self._store()
        with tracing.sending(store.keys.stream):
            return JoinHandle(store, store.add(plan_of(self, store.address, store.keys.stream)))

    async def aenqueue(self) -> JoinHandle:
        return await self._store().offload(self.enqueue)

    def _store(self) -> JoinStore:
        home, _ = (self._members or self._callbacks)[0]
        producer = client_of(home).producer
        return JoinStore(producer.address, producer.keys)


def plan_of(join: Join, address: Address, key: str) -> JoinPlan:
    """The join as it is stored now, in one step with something of the queue `key`."""
    members, callbacks = join._members, join._callbacks  # noqa: SLF001
    for queue in {queue for queue, _ in (*members, *callbacks)}:
        require_one_step(address, key, queue)
    context = propagation.inject()
    outgoing = [
        [Outgoing(keys_of(queue.key), envelope.with_fields(context)) for queue, envelope in group]
        for group in (members, callbacks)
    ]
    stored, (then, *otherwise) = outgoing
    return JoinPlan(stored, then, otherwise[0] if otherwise else None)


def _checked_member(queue: BaseQueue[Any], envelope: Envelope) -> tuple[BaseQueue[Any], Envelope]:
    for option in {"dedup", "debounce"} & envelope.terms.keys():
        raise ConfigurationError(
            f"a join's member cannot have {option}=, since another message might stand for it "
            "and the join would never hear of its ending"
        )
    codec = client_of(queue).spec.codec
    if isinstance(codec, TaskCodec):  # its result will be kept, so it must be able to travel
        _ = codec.tasks[task_named_in(envelope.payload) or ""].result_codec
    return queue, envelope
