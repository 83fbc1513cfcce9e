"""The lease that a handler is given in a worker: a front for the engine's run of its message."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from workers.api.client import BaseQueue, require_one_step
from workers.api.follow_ups import add_join, add_message
from workers.api.join import Join, plan_of
from workers.api.lease import Lease
from workers.broker.enqueue.options import headers_in
from workers.broker.enqueue.outgoing import Outgoing
from workers.broker.keys import keys_of
from workers.core import settlement
from workers.core.codec import check_size
from workers.core.envelope import Envelope
from workers.core.settlement import Settlement
from workers.engine.shared.run import Run
from workers.features.ids.options import chosen_id
from workers.features.joins.state import JOINED_FIELD, JoinState
from workers.features.joins.store import state_in
from workers.features.partitions.options import PARTITION_FIELD
from workers.features.steps.store import Owner, StepStore


class WorkerLease(Lease[Any]):
    def __init__(self, run: Run) -> None:
        self._run = run

    @property
    def id(self) -> str:
        return self._run.id

    @property
    def queue(self) -> str:
        return self._run.queue

    @property
    def delivery(self) -> int:
        return self._run.message.delivery

    @property
    def failures(self) -> int:
        return self._run.message.failures

    @property
    def last_attempt(self) -> bool:
        most = self._run.options.max_attempts
        return most is not None and self.failures + 1 >= most

    @property
    def lost(self) -> bool:
        return self._run.may_be_lost

    @property
    def stopping(self) -> bool:
        return self._run.context.worker.is_shutting_down

    @property
    def resources(self) -> Any:
        return self._run.context.resources

    @property
    def task(self) -> str | None:
        return self._run.task

    @property
    def partition(self) -> str | None:
        return self._run.message.own.get(PARTITION_FIELD, b"").decode(errors="replace") or None

    @cached_property
    def headers(self) -> Mapping[str, str]:  # type: ignore[override]
        return headers_in(self._run.message.fields)

    @property
    def cancelled(self) -> bool:
        return self._run.cancelled

    @property
    def join(self) -> JoinState | None:
        field = self._run.message.own.get(JOINED_FIELD)
        return state_in(self._run.context.address, field) if field else None

    def retry(self) -> None:
        self._run.request(settlement.retry(self._run.context.options.visibility_timeout))

    def bind_liveness(self, probe: Callable[[], bool]) -> None:
        self._run.set_probe(probe)

    def _settle(self, make: Callable[[], Settlement]) -> None:
        if not self._run.is_decided:
            self._run.request(make())

    def _set_progress(self, encoded: bytes) -> None:
        self._run.set_progress(encoded)

    def _follow_with(self, queue: BaseQueue[Any], envelope: Envelope) -> None:
        require_one_step(self._run.context.address, self.queue, queue)
        self._add_follow_up(queue, envelope)

    def _add_follow_up(self, queue: BaseQueue[Any], envelope: Envelope) -> None:
        if chosen_id(envelope) == self.id and queue.key == self.queue:
            raise ValueError(
                "a follow-up cannot have the id of its own message, which would stand for it: "
                "number the ids, or use dedup=, whose key the ack frees"
            )
        self._run.store_on_ack(add_message, Outgoing(keys_of(queue.key), envelope))

    def _follow_with_join(self, join: Join) -> None:
        plan = plan_of(join, self._run.context.address, self.queue)
        self._run.store_on_ack(add_join, plan)

    def _must_yield(self) -> bool:
        # Once the handler has settled it otherwise, no later delivery would run the step.
        is_open = self._run.requested in (None, settlement.RELEASE)
        return is_open and self._run.context.worker.draining

    def _exchange_step(self, name: str, value: bytes | None) -> bytes | None:
        run, message, context = self._run, self._run.message, self._run.context
        check_size(value or b"", run.options.max_payload_size, "step's value")
        run.note_step()
        group = context.options.consumer_group
        return StepStore(context.address, keys_of(run.queue)).step(
            Owner(group, context.worker.name, message.id, message.entry.decode(), message.count),
            name,
            value,
            is_over=lambda: bool(run.is_lost or run.settlement),
            on_no_room=run.note_no_room,
        )


def run_of(lease: WorkerLease) -> Run:
    """For the parts of the library that are handlers or hooks themselves."""
    return lease._run  # noqa: SLF001
