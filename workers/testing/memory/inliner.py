"""Runs each message as it is enqueued, and then whatever its ending leads to."""

import json
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from workers.api import stand_in
from workers.api.stand_in import Addressed
from workers.core.clock import monotonic
from workers.core.envelope import HEADERS_FIELD, Envelope, field_of
from workers.core.errors import InvalidMessageError
from workers.features.endings.ending import REPORTED_FIELD, Call, fields_of
from workers.features.results.state import Status, TaskState
from workers.features.results.store import cause_in
from workers.testing.memory import bridges
from workers.testing.memory.delivery import Delivery
from workers.testing.memory.ledger import Ledger, Stored, StoredJoin

_DEEPEST = 1000
_STATUSES: dict[str, Status] = {"ack": "succeeded", "park": "failed", "invalid": "failed"}


@contextmanager
def inline() -> Iterator[None]:
    """Run every enqueue of this process at once, on the caller's thread. It needs no Redis.

    Messages go through the real codec and executor, with the queue's hooks, and each within a
    lifespan of its own. Follow-ups, joins and `on_end` have run when the enqueue returns. It then
    raises the first exception that any of them raised.

    There is no delay, expiry, debounce, gate, limit or retry, so every run is the `last_attempt`,
    and a message that asks for a retry stays `pending`. A `def` handler has no timeout. As in
    production, a duplicate by `id` or `dedup` does not run, and a handle needs `keep_result` to
    read a success.

    An async handler runs on the caller's event loop if that awaits the enqueue. In a Django project
    queries go to the test's thread from either side, as under `async_to_sync`.
    """
    with stand_in.installed(_Inliner()):
        yield


class _Inliner(Ledger):
    def __init__(self) -> None:
        super().__init__()
        self._keys: dict[tuple[object, str], Stored] = {}  # of dedup
        self._ended_at: dict[Stored, float] = {}

    def add(self, messages: Sequence[Addressed]) -> list[str]:
        with _Cascade(self) as cascade:
            return cascade.add(messages)

    async def aadd(self, messages: Sequence[Addressed]) -> list[str]:
        async with _Cascade(self) as cascade:
            return cascade.add(messages)

    def add_join(self, members: Sequence[Addressed], callbacks: Sequence[Addressed]) -> str:
        with _Cascade(self) as cascade:
            return cascade.add_join(members, callbacks)

    async def aadd_join(self, members: Sequence[Addressed], callbacks: Sequence[Addressed]) -> str:
        async with _Cascade(self) as cascade:
            return cascade.add_join(members, callbacks)

    def cancel_waiting(self, message: Stored) -> None:
        with _Cascade(self) as cascade:
            cascade.end(message, replace(message.state, status="cancelled"))

    def keep(self, message: Stored) -> Stored:
        message.queue.consumer()  # which raises if there is none
        if "dedup" not in (terms := message.envelope.terms):
            return super().keep(message)
        key = message.queue.spec.identity, terms["dedup"]
        if not ((first := self._keys.get(key)) and self._holds_its_key(first)):
            self._keys[key] = super().keep(message)
        return self._keys[key]

    def end(self, message: Stored, state: TaskState) -> None:
        super().end(message, state)
        self._ended_at[message] = monotonic()

    def _holds_its_key(self, message: Stored) -> bool:
        if message.is_live or message.state.status == "cancelled":
            return message.is_live
        kept_for: float = message.envelope.terms.get("keep", 0) / 1000
        return monotonic() < self._ended_at[message] + kept_for


class _Cascade:
    """What one enqueue leads to. It all runs as the `with` block ends."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._waiting: deque[Stored] = deque()
        self._errors: list[BaseException] = []

    def __enter__(self) -> "_Cascade":
        return self

    async def __aenter__(self) -> "_Cascade":
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        __tracebackhide__ = True
        for delivery in () if kind else self._deliveries():
            if delivery.is_async:
                bridges.call_async(delivery.aexecute)
            else:
                delivery.execute()
        if self._errors:
            raise self._errors[0]

    async def __aexit__(self, kind: object, *_: object) -> None:
        __tracebackhide__ = True
        for delivery in () if kind else self._deliveries():
            await (
                delivery.aexecute() if delivery.is_async else bridges.call_sync(delivery.execute)
            )
        if self._errors:
            raise self._errors[0]

    def add(self, messages: Sequence[Addressed], depth: int = 0) -> list[str]:
        return [self._admit(Stored.of(message, depth=depth)) for message in messages]

    def add_join(
        self, members: Sequence[Addressed], callbacks: Sequence[Addressed], depth: int = 0
    ) -> str:
        join_id, join = self._ledger.joins.add(members, callbacks, depth)
        self._waiting += join.members
        self._close_if_over(join, depth)
        return join_id

    def end(self, message: Stored, state: TaskState) -> None:
        self._ledger.end(message, state)
        fields = message.envelope.fields
        if field_of(fields, REPORTED_FIELD):
            call = Call(message.id, int(time.time() * 1000), message.record())
            envelope = Envelope(fields_of(call, field_of(fields, HEADERS_FIELD)), {})
            self._waiting.appendleft(Stored.of((message.queue, envelope), depth=message.depth))
        if message.member_of:
            self._close_if_over(message.member_of, message.depth)

    def _admit(self, message: Stored) -> str:
        if message.depth > _DEEPEST:
            raise RecursionError(
                f"{_DEEPEST:,} follow-ups have each led to another, and inline() has no delay to "
                "stop at: test this with drain(leave_delayed=True)"
            )
        if (kept := self._ledger.keep(message)) is message:
            self._waiting.append(message)
        return kept.id

    def _close_if_over(self, join: StoredJoin, depth: int) -> None:
        if join.ended == len(join.members):
            state = join.state()
            for callback in join.callbacks[state.status != "succeeded" :][:1]:
                self._admit(Stored.of(callback, joined=state, depth=depth + 1))

    def _deliveries(self) -> Iterator[Delivery]:
        while self._waiting:
            if not (message := self._waiting.popleft()).is_live:
                continue
            delivery = Delivery(message)
            message.state, message.deliveries = TaskState("processing"), 1
            message.on_cancel = partial(setattr, delivery.run, "cancelled", True)
            yield delivery
            delivery.on_settled = partial(self._settle_late, delivery)
            if delivery.run.settlement:
                self._settle(delivery)

    def _settle_late(self, delivery: Delivery) -> None:
        with _Cascade(self._ledger) as cascade:
            cascade._settle(delivery)

    def _settle(self, delivery: Delivery) -> None:
        message, run, how = delivery.stored, delivery.run, delivery.run.settlement
        if how is None or not delivery.is_first_to_settle():
            return
        self._note_error(delivery)
        status = "cancelled" if run.cancelled else _STATUSES.get(how.action, "pending")
        cause = cause_in((how.reason or "").encode(), (how.error or "").encode())
        state = TaskState(status, json.loads(run.progress or b"null"), cause, int(bool(how.error)))
        if status == "pending":
            message.state = state
            return
        if status == "succeeded":
            message.result = run.result or None
            self.add(delivery.follow_ups, message.depth + 1)
            for members, callbacks in delivery.joins:
                self.add_join(members, callbacks, message.depth + 1)
        self.end(message, state)

    def _note_error(self, delivery: Delivery) -> None:
        how, run = delivery.run.settlement, delivery.run
        if how and how.action == "invalid":
            self._errors.append(InvalidMessageError(how.reason))
        elif delivery.error is not None:
            self._errors.append(delivery.error)
            with suppress(Exception):  # it may be frozen
                delivery.error.add_note(
                    f"in {run.task or 'the handler'} of {run.queue!r}, run inline"
                )
