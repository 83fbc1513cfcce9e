"""Runs one message through a worker's own router, hooks and executor, with no worker around."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import AsyncExitStack, closing
from contextvars import copy_context
from typing import Any

from workers import config
from workers.api.client import BaseQueue, client_of
from workers.api.join import Join, messages_of
from workers.api.stand_in import Addressed
from workers.api.worker_lease import WorkerLease
from workers.core.clock import monotonic
from workers.core.codec import check_size
from workers.core.envelope import ID_FIELD, Envelope
from workers.core.settlement import Settlement
from workers.declarations.pools import Member, Workload
from workers.engine.execution.executor import Executor
from workers.engine.execution.hooks import Hooks
from workers.engine.execution.lifespan import Lifespan
from workers.engine.execution.routes import Router
from workers.engine.execution.slots import Slots
from workers.engine.shared.context import Host, Shared, WorkerContext
from workers.engine.shared.failstop import FailStop
from workers.engine.shared.loop import EventLoop
from workers.engine.shared.message import Claim, Message
from workers.engine.shared.run import Run
from workers.engine.shared.wakeup import Activity, Wakeup
from workers.engine.source.held import HeldLeases
from workers.features.joins.state import JOIN_FIELD, JoinState
from workers.features.results.own_waits import OwnWaits
from workers.features.steps.run import enclosing
from workers.redis.address import parse_address
from workers.testing.memory.ledger import Stored

_NOWHERE = parse_address("redis://inline.invalid")
_FOR_EVER = float("inf")


class Delivery:
    """A deferred one is settled after `execute` has returned, and then calls `on_settled`."""

    def __init__(self, stored: Stored) -> None:
        self.stored = stored
        self.error: BaseException | None = None
        self.follow_ups: list[Addressed] = []
        self.joins: list[tuple[list[Addressed], list[Addressed]]] = []
        self.on_settled: Callable[[], None] = lambda: None
        self._unsettled = threading.Lock()
        context = self._context = self._new_context()
        self._loop = EventLoop(context.worker.failstop)
        self._lifespan = Lifespan(context, self._loop, lambda: None)
        held, slots = _Held(context, lambda: self.on_settled()), Slots(1, lambda: None)
        self._executor = Executor(context, held, slots, Hooks(context), None, self._note_error)
        self.run = Run(self._claimed(), context, context.options, renewed_at=_FOR_EVER)
        router = Router(context, self._loop)
        self._route = router.find(self.run) if router.has_tasks else router.default
        self.run.options = self.run.options.model_copy(update={"max_attempts": 1})
        self.is_async = self._route.is_async

    def execute(self) -> None:
        copy_context().run(self._execute)

    async def aexecute(self) -> None:
        await asyncio.create_task(self._aexecute())  # for context variables of its own

    def is_first_to_settle(self) -> bool:
        """Another thread may settle a deferred one just as its handler returns."""
        return self._unsettled.acquire(blocking=False)

    def _execute(self) -> None:
        enclosing.set(())
        with closing(self._loop):
            self._lifespan.enter(OwnWaits(set(), 1, self._loop.is_own_thread))
            try:
                self._context.variables.copy().run(self._executor.execute, self.run, self._route)
            finally:
                self._lifespan.leave()

    async def _aexecute(self) -> None:
        enclosing.set(())
        async with AsyncExitStack() as stack:
            await self._lifespan.aenter(stack)
            await self._executor.aexecute(self.run, self._route)

    def _new_context(self) -> WorkerContext:
        consumer = self.stored.queue.consumer()
        options = consumer.options(config.current())
        worker = Shared(
            Workload((Member(consumer, options),)),
            Host(),
            "inline",
            FailStop(consumer.key, lambda: None),
            Activity(lambda _: None),
            lambda run: _Lease(run, self),
        )
        return WorkerContext(worker, 0, consumer, options, _NOWHERE, Wakeup())

    def _claimed(self) -> Message:
        stored, now = self.stored, monotonic()
        fields = [*stored.envelope.fields, ID_FIELD, stored.id.encode()]
        fields += [JOIN_FIELD, b""] if stored.member_of else []
        return Message(Claim(now, _FOR_EVER, _FOR_EVER, 0, 0, {}, True), b"0-1", fields)

    def _note_error(self, run: Run, error: BaseException) -> None:
        self.error = error


class _Held(HeldLeases):
    def __init__(self, context: WorkerContext, on_finish: Callable[[], None]) -> None:
        super().__init__(context)
        self.pacer, self._on_finish = None, on_finish

    def finish(self, run: Run, how: Settlement, now: float) -> None:
        run.finish(how, now)
        self._on_finish()


class _Lease(WorkerLease):
    def __init__(self, run: Run, delivery: Delivery) -> None:
        super().__init__(run)
        self._delivery = delivery

    @property
    def join(self) -> JoinState | None:
        return self._delivery.stored.joined

    def _follow_with(self, queue: BaseQueue[Any], envelope: Envelope) -> None:
        self._add_follow_up(queue, envelope)
        self._delivery.follow_ups.append((client_of(queue), envelope))

    def _follow_with_join(self, join: Join) -> None:
        self._run.store_on_ack(lambda *_: self._delivery.joins.append(messages_of(join)), join)

    def _exchange_step(self, name: str, value: bytes | None) -> bytes | None:
        """There is no later delivery to read it."""
        check_size(value or b"", self._run.options.max_payload_size, "step's value")
        return value
