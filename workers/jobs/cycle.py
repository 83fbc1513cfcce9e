"""The handler of both queues: one turn in the life of a job."""

import logging
from collections.abc import Callable
from typing import Any, TypeVar

from workers.api.follow_ups import add_message
from workers.api.worker_lease import WorkerLease, run_of
from workers.broker.enqueue.outgoing import Outgoing
from workers.broker.keys import keys_of
from workers.core import settlement, tracebacks
from workers.core.callables import accepts, is_async
from workers.core.codec import Codec, as_json
from workers.core.envelope import Envelope
from workers.core.text import storable
from workers.core.units import to_millis
from workers.engine.shared.run import Run
from workers.jobs import bridge
from workers.jobs.backend import Job, Report, methods_of
from workers.jobs.policy import Policy, own_max_duration
from workers.jobs.store import JobStore, Turn
from workers.jobs.wire import JobEntry, Role
from workers.telemetry.failure_log import FailureLog

log = logging.getLogger(__name__)

T = TypeVar("T")

_CLOSING_STEPS = ("cancel", "on_complete", "cleanup")
_CRASHES_BEFORE_A_PAUSE = 3


class Cycle:
    def __init__(
        self,
        backend: object,
        policy: Policy,
        store: Callable[[], JobStore],
        processing: str,
        results: Codec[Any] | None,
    ) -> None:
        self._methods = methods_of(backend)
        self._policy = policy
        self._store = store
        self._encode_result = results.encode if results else as_json
        self._failures = FailureLog()
        self._processing = processing
        self._on_loop = any(map(is_async, self._methods.values()))
        self._call = bridge.call_on_loop if self._on_loop else bridge.call_inline

    def handler(self, role: Role) -> Callable[..., Any]:
        async def run_job_on_loop(spec: object, lease: WorkerLease) -> None:
            await self._take_turn(role, spec, run_of(lease))

        def run_job(spec: object, lease: WorkerLease) -> None:
            bridge.run_inline(self._take_turn(role, spec, run_of(lease)))

        return run_job_on_loop if self._on_loop else run_job

    async def _take_turn(self, role: Role, spec: object, run: Run) -> None:
        """Launch or check, and close a job that has ended. Returning unsettled is the ack."""
        entry = JobEntry.read(role, run.id, run.message.fields)
        run.subject = f"job {entry.job_id!r}"
        limits = self._policy.keep_for, self._max_duration(spec, entry)
        turn = await self._ask_store(lambda store: store.begin(entry, *limits))
        if turn is None:
            log.info("job %r has ended or is queued twice, so this entry is dropped", entry.job_id)
            return
        if turn.unanswered > _CRASHES_BEFORE_A_PAUSE:
            # Parking would strand the job, and trying again at once would starve the others.
            cause = RuntimeError(f"its worker was cut off {turn.unanswered - 1} times in a row")
            self._come_back(run, await self._record_raise(turn, "its turn", cause))
            return

        if turn.state.status == role:
            turn = await self._consult("launch" if role == "pending" else "check", spec, turn)

        if turn.state.final:
            await self._close(spec, turn, run)
        elif turn.state.status == role:
            self._come_back(run, turn)
        else:
            moved = Outgoing(keys_of(self._processing), Envelope(entry.moved(), {}))
            run.store_on_ack(add_message, moved)

    async def _consult(self, name: str, spec: object, turn: Turn) -> Turn:
        try:
            report = await self._call_backend(name, spec, turn)
            if not isinstance(report, Report):
                raise TypeError(f"{name} must return a Report, not {type(report).__name__}")
            details = self._details(report, turn)
        except Exception as error:
            return await self._record_raise(turn, name, error)
        return await self._record(turn, report.status, details)

    async def _close(self, spec: object, turn: Turn, run: Run) -> None:
        """A raise resumes at its step. A crash records nothing, so the steps run again."""
        for done, name in enumerate(_CLOSING_STEPS):
            is_wanted = name in self._methods and (name != "cancel" or turn.must_stop)
            if is_wanted and done >= turn.steps_done:
                try:
                    await self._call_backend(name, spec, turn)
                except Exception as error:
                    turn = await self._record_raise(turn._replace(steps_done=done), name, error)
                    self._come_back(run, turn)
                    return
        await self._record(turn, "closed")

    def _come_back(self, run: Run, turn: Turn) -> None:
        streak = turn.state.error_streak
        pause = self._policy.pause(streak, None if turn.state.final else turn.time_left)
        outcome: settlement.Outcome = "errored" if streak else "retried"
        run.request(settlement.Settlement("wait", outcome, pause))

    async def _call_backend(self, name: str, spec: object, turn: Turn) -> Any:
        method, job = self._methods[name], Job(turn.state.id, spec, turn.state, turn.time_left)
        if name == "on_complete" and accepts(method, 2):
            return await self._call(method, job, turn.state)
        return await self._call(method, job)

    def _details(self, report: Report, turn: Turn) -> bytes | int:
        match report.status:
            case "processing":
                return as_json(turn.state.progress if report.progress is None else report.progress)
            case "succeeded":
                return self._encode_result(report.result)
            case "failed":
                return storable(report.error or "").encode()
            case "unknown":
                return to_millis(self._policy.unknown_grace)

    def _max_duration(self, spec: object, entry: JobEntry) -> float | None:
        try:
            return own_max_duration(spec, entry.members) or self._policy.max_duration
        except ValueError:
            if entry.role == "pending":
                log.warning("job %r has a max_duration that cannot be read", entry.job_id)
            return self._policy.max_duration

    async def _record_raise(self, turn: Turn, where: str, error: Exception) -> Turn:
        described = tracebacks.describe(error)
        about = f"job {turn.state.id!r}: "
        self._failures.add(f"{where} failed, and is tried again", error, {}, described, about)
        try:
            text = storable(f"{type(error).__name__}: {error}").encode()
        except Exception:
            text = storable(tracebacks.summary(described)).encode()
        return await self._record(turn, "raised", text, turn.steps_done)

    async def _record(self, turn: Turn, event: str, *details: bytes | int) -> Turn:
        return await self._ask_store(lambda store: store.record(turn.state.id, event, *details))

    async def _ask_store(self, ask: Callable[[JobStore], T]) -> T:
        store = self._store()
        return await store.offload(lambda: ask(store)) if self._on_loop else ask(store)
