"""Runs a callback when many messages have ended."""

from collections.abc import Iterable
from typing import Any

from workers.api import stand_in
from workers.api.client import BaseQueue, client_of, require_one_step
from workers.api.prepared import Prepared, addressed, parts_of
from workers.broker.enqueue.outgoing import Outgoing
from workers.broker.keys import keys_of
from workers.core.envelope import Envelope
from workers.core.errors import ConfigurationError
from workers.declarations.task_spec import TaskCodec, task_named_in
from workers.features.ids.options import never_refused
from workers.features.joins.state import JoinState
from workers.features.joins.store import JoinPlan, JoinStore
from workers.features.results.state import UnknownMessageError
from workers.redis.address import Address
from workers.telemetry import propagation, tracing

_MOST_MEMBERS = 1_000_000


class JoinHandle:
    """Follows one join."""

    def __init__(self, store: stand_in.Joins, id: str) -> None:
        self.id = id
        """What the `joins` command calls it."""
        self._store = store

    def __repr__(self) -> str:
        return f"<JoinHandle {self.id}>"

    def state(self) -> JoinState:
        """Read its counts. A join that ends with no callback to run keeps them for a day.

        Raises:
            UnknownMessageError: Its callback has ended, so nothing is kept.
        """
        for record in self._store.read([self.id]):
            return record.state
        raise UnknownMessageError(f"join {self.id} has ended, and its callback too")

    def cancel(self) -> bool:
        """Cancel the members that have not ended. Returns False if it had ended or was cancelled.

        `then` never runs, and `otherwise` does once the running members have stopped.
        """
        return self._store.cancel(self.id)

    async def astate(self) -> JoinState:
        """The same as `state`, for async code."""
        return await self._store.offload(self.state)

    async def acancel(self) -> bool:
        """The same as `cancel`, for async code."""
        return await self._store.offload(self.cancel)


class Join:
    """Many messages, and a callback for when all of them have ended.

    It can be enqueued any number of times, and each is a join of its own. Members and callbacks
    take the enqueue options, and a delay counts from when each enters its queue. A callback that
    expires, or that another message stands for by `dedup` or `debounce`, does not run.

    Args:
        members: Up to 1,000,000 prepared messages, which are held in memory. None may have `id`,
            `dedup` or `debounce`, and a task's return type must fit JSON.
        then: Enqueued if all were acknowledged.
        otherwise: Enqueued if any was not, once the rest have ended.
    """

    def __init__(
        self, members: Iterable[Prepared], *, then: Prepared, otherwise: Prepared | None = None
    ) -> None:
        callbacks = map(parts_of, [then] if otherwise is None else [then, otherwise])
        self._callbacks = [(queue, never_refused(envelope)) for queue, envelope in callbacks]
        self._members: list[tuple[BaseQueue[Any], Envelope]] = []
        for member in members:
            if len(self._members) == _MOST_MEMBERS:
                raise ConfigurationError(f"a join takes {_MOST_MEMBERS:,} members: join in stages")
            self._members.append(_checked_member(*parts_of(member)))

    def __repr__(self) -> str:
        return f"<Join of {len(self._members):,}>"

    def enqueue(self) -> JoinHandle:
        """Store the join, 200 members at a time. None starts until all are stored.

        If it raises, a note on the error says whether the join may run. Redis drops a half-stored
        join after 5 minutes. If the producer dies once it is stored, the workers of the first
        member's queue start the rest.
        """
        if substitute := stand_in.current:
            return JoinHandle(substitute.joins, substitute.add_join(*messages_of(self)))
        store = self._store()
        with tracing.sending(store.keys.stream):
            return JoinHandle(store, store.add(plan_of(self, store.address, store.keys.stream)))

    async def aenqueue(self) -> JoinHandle:
        """The same as `enqueue`, for async code."""
        if substitute := stand_in.current:
            return JoinHandle(substitute.joins, await substitute.aadd_join(*messages_of(self)))
        return await self._store().offload(self.enqueue)

    def _store(self) -> JoinStore:
        home, _ = (self._members or self._callbacks)[0]
        producer = client_of(home).producer
        return JoinStore(producer.address, producer.keys)


def messages_of(join: Join) -> tuple[list[stand_in.Addressed], list[stand_in.Addressed]]:
    """Its members, and its callbacks."""
    return addressed(join._members), addressed(join._callbacks)  # noqa: SLF001


def queues_of(join: Join) -> list[BaseQueue[Any]]:
    """Each once. The first is its home."""
    return list({queue: None for queue, _ in (*join._members, *join._callbacks)})  # noqa: SLF001


def plan_of(join: Join, address: Address, key: str) -> JoinPlan:
    """The join as it is stored now, in one step with something of the queue `key`."""
    members, callbacks = join._members, join._callbacks  # noqa: SLF001
    for queue in queues_of(join):
        require_one_step(address, key, queue)
    context = propagation.inject()
    outgoing = [
        [Outgoing(keys_of(queue.key), envelope.with_fields(context)) for queue, envelope in group]
        for group in (members, callbacks)
    ]
    stored, (then, *otherwise) = outgoing
    return JoinPlan(stored, then, otherwise[0] if otherwise else None)


def _checked_member(queue: BaseQueue[Any], envelope: Envelope) -> tuple[BaseQueue[Any], Envelope]:
    for option in {"id", "dedup", "debounce"} & envelope.terms.keys():
        raise ConfigurationError(
            f"a join's member cannot have {option}=, since another message might stand for it "
            "and the join would never hear of its ending"
        )
    codec = client_of(queue).spec.codec
    if isinstance(codec, TaskCodec):  # its result will be kept, so it must be able to travel
        _ = codec.tasks[task_named_in(envelope.payload) or ""].result_codec
    return queue, envelope
