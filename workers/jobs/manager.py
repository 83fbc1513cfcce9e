"""Declares a kind of job, and submits, reads and cancels jobs from any process."""

import math
import time
import uuid
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Generic

from typing_extensions import TypeForm, TypeVar

from workers.api.client import client_of, traced
from workers.api.queue import Queue
from workers.core import clock
from workers.core.clock import monotonic
from workers.core.codec import Codec
from workers.core.envelope import NO_METADATA
from workers.core.errors import (
    ConfigurationError,
    InvalidMessageError,
    ReplyLostError,
    WorkqueueError,
)
from workers.core.text import plain
from workers.core.units import Duration, format_duration, to_seconds
from workers.declarations import registry
from workers.declarations.consumer import Consumer
from workers.engine.health import gauges
from workers.jobs import wire as job_wire
from workers.jobs.backend import Backend
from workers.jobs.cycle import Cycle
from workers.jobs.gauges import read_gauges
from workers.jobs.policy import Policy, own_max_duration
from workers.jobs.store import DEFAULT_KEEP, JobState, JobStore, declared_managers
from workers.redis.locate import located_property
from workers.telemetry import tracing

Spec = TypeVar("Spec")
Result = TypeVar("Result", default=Any)

_LONGEST_ID = 1024
# Parking a running job would free its place and strand it, so crashes slow it down instead.
_NEVER_PARK = 10**9
_BETWEEN_SEARCHES = 2.0
_FIRST_POLL, _SLOWEST_POLL = 0.005, 0.25


class UnknownJobError(WorkqueueError, LookupError):
    """No job has this id: it was never submitted, or its state has expired."""


class JobManager(Generic[Spec, Result]):
    """Launches long work outside the workers, checks on it, and cleans up after it.

    It has two ordinary queues: `{NAME}:pending` for jobs to launch, and `{NAME}:processing` for
    jobs to check. Between checks a job takes no slot, lease or memory.

    Args:
        spec: The type that describes one job.
        backend: It does the work. Without one, the manager only submits and reads jobs.
        result: The type of a succeeded job's result, which is otherwise plain JSON. One that does
            not fit counts as an exception of the backend's. Give producers the same.
        name: Names the queues, and has no braces. With none they are `jobs-pending/v2` and
            `jobs-queue/v1`, in the group `wave-message-stream`, which Cluster cannot serve.
        max_running: The most jobs at once across all replicas, from launch until cleanup.
        check_interval: The time between checks. A call that raises is retried after one interval,
            which doubles up to eight or 30 s. So is a job that has crashed its worker three times
            in a row.
        max_duration: The limit from the first `launch`, unless `submit` or the spec's own
            `max_duration` or `maxDuration` gives one. A job is checked once more before it fails.
        unknown_grace: How long the backend may answer `Report.unknown` before the job fails.
        keep_for: How long a job's state is kept after its cleanup.
        processes: Of each queue, in each replica.
        concurrency: The calls to the backend that each process makes at once.
        ready: A readiness gate for launches. Checks go on while it is closed.
        visibility_timeout: In the place of the setting.
        poll_interval: In the place of the setting.
        group: The consumer group, in the place of the setting.
        url: The Redis server, in the place of the setting.
    """

    def __init__(
        self,
        spec: TypeForm[Spec],
        backend: Backend[Spec] | None = None,
        *,
        result: TypeForm[Result] | None = None,
        name: str | None = None,
        max_running: int | None = None,
        check_interval: Duration = "1s",
        max_duration: Duration | None = None,
        unknown_grace: Duration = "30s",
        keep_for: Duration = DEFAULT_KEEP,
        processes: int = 1,
        concurrency: int = 8,
        ready: Callable[[], bool | Awaitable[bool]] | None = None,
        visibility_timeout: Duration | None = None,
        poll_interval: Duration | None = None,
        group: str | None = None,
        url: str | None = None,
    ) -> None:
        pending_key = job_wire.pending_key(None if name is None else plain(name))
        processing_key = job_wire.processing_key(pending_key)
        if processing_key is None or not isinstance(name, str | None):
            raise ConfigurationError(f"a name must be text without braces, not {name!r}")
        if name is None:
            group = group or job_wire.UNNAMED_GROUP
        self._policy = Policy(
            check_interval=_positive("check_interval", check_interval),
            unknown_grace=_seconds("unknown_grace", unknown_grace),
            keep_for=_positive("keep_for", keep_for),
            max_duration=None if max_duration is None else _positive("max_duration", max_duration),
        )
        self._pending: Queue[Spec] = Queue(pending_key, spec, group=group, url=url)
        self._processing: Queue[Spec] = Queue(processing_key, spec, group=group, url=url)
        declared_managers.add(pending_key)
        gauges.readers.add(read_gauges)
        self._results: Codec[Any] | None = None if result is None else Codec(result, as_json=True)
        if backend is not None:
            self._declare_consumers(
                Cycle(backend, self._policy, lambda: self._store, processing_key, self._results),
                ready,
                max_running,
                processes=processes,
                concurrency=concurrency,
                visibility_timeout=visibility_timeout,
                poll_interval=poll_interval,
            )

    def __repr__(self) -> str:
        return f"<JobManager {self._pending.key}>"

    @property
    def queues(self) -> tuple[Queue[Spec], Queue[Spec]]:
        """The pending and the processing queue, to be run in-process by a `Worker` each."""
        return self._pending, self._processing

    def submit(self, spec: Spec, *, max_duration: Duration | None = None) -> str:
        """Queue a job and return its id: the spec's `id`, of up to 1,024 bytes, or a random one.

        While a job with that id is known nothing is queued, so this is safe to repeat.
        """
        limit = None if max_duration is None else _positive("max_duration", max_duration)
        with tracing.sending(self._pending.key):
            fields = traced(client_of(self._pending).envelope(spec, NO_METADATA)).fields
            members = job_wire.members_of(fields[1])
            try:
                own_max_duration(spec, members)
            except ValueError as error:
                raise InvalidMessageError(f"the spec's max_duration: {error}") from None
            job_id = job_wire.own_id(members) or _id_under_an_alias(spec) or uuid.uuid4().hex
            if len(job_id.encode()) > _LONGEST_ID:
                raise InvalidMessageError(f"a job's id must have at most {_LONGEST_ID} bytes")
            fields += job_wire.id_fields(job_id, members)
            try:
                self._store.submit(job_id, fields, self._policy.keep_for, limit)
            except ReplyLostError as error:
                error.add_note(f"Job {job_id!r} may have been submitted: `get` tells.")
                raise
        return job_id

    def get(self, job_id: str) -> JobState[Result]:
        """Read a job's state.

        Raises:
            UnknownJobError: There is no such job.
        """
        state = self._store.get(plain(job_id))
        if state is None:
            raise UnknownJobError(
                f"{self._pending.key} has no job {job_id!r}: it was never submitted, it was parked "
                "before it had a record, or it ended "
                f"more than {format_duration(self._policy.keep_for)} ago"
            )
        return state

    def wait(self, job_id: str, timeout: Duration | None = None) -> JobState[Result]:
        """Wait for the job's final state, which may come before its cleanup.

        Raises:
            TimeoutError: It has none in time.
        """
        pauses, read = _pauses(job_id, timeout), self._watch(job_id)
        while not (state := read()).final:
            time.sleep(next(pauses))
        return state

    def cancel(self, job_id: str) -> bool:
        """Cancel a job at once. Returns False if it had ended or is unknown.

        If `launch` was ever called, a worker then calls the backend's `cancel`, `on_complete` and
        `cleanup`, no later than the next check would be due.
        """
        return self._store.cancel(plain(job_id), self._policy.keep_for)

    async def asubmit(self, spec: Spec, *, max_duration: Duration | None = None) -> str:
        """The same as `submit`, for async code."""
        return await self._store.offload(lambda: self.submit(spec, max_duration=max_duration))

    async def aget(self, job_id: str) -> JobState[Result]:
        """The same as `get`, for async code."""
        return await self._store.offload(lambda: self.get(job_id))

    async def await_(self, job_id: str, timeout: Duration | None = None) -> JobState[Result]:
        """The same as `wait`, for async code."""
        pauses, read = _pauses(job_id, timeout), self._watch(job_id)
        while not (state := await self._store.offload(read)).final:
            await clock.pause(next(pauses))
        return state

    async def acancel(self, job_id: str) -> bool:
        """The same as `cancel`, for async code."""
        return await self._store.offload(lambda: self.cancel(job_id))

    def _watch(self, job_id: str) -> Callable[[], JobState[Result]]:
        """Reads a job again and again. One without a record needs a search, so that is rationed."""
        state: JobState[Result] | None = None
        searched_at = 0.0

        def read() -> JobState[Result]:
            nonlocal state, searched_at
            if state and not state.updated_at and monotonic() < searched_at + _BETWEEN_SEARCHES:
                return self._store.recorded(state.id) or state
            state, searched_at = self.get(job_id), monotonic()
            return state

        return read

    @located_property
    def _store(self) -> JobStore:
        client = client_of(self._pending)
        keys = self._pending.key, self._processing.key
        store = JobStore(
            client.producer.address, *keys, client.options.consumer_group, self._results
        )
        store.require_one_slot()
        return store

    def _declare_consumers(
        self,
        cycle: Cycle,
        ready: Callable[[], object] | None,
        max_running: int | None,
        **options: Any,
    ) -> None:
        @contextmanager
        def fail_the_boot_if_unusable() -> Iterator[JobStore]:
            yield self._store

        pending, processing = (client_of(queue).spec for queue in self.queues)
        # The back-off covers faults of Redis. Those of the backend never reach the engine.
        options |= {"backoff": self._policy.pause, "max_crashes": _NEVER_PARK}
        declare = partial(
            Consumer, lifespan=fail_the_boot_if_unusable, limit_group=(pending.key, processing.key)
        )
        limited = pending.overrides(max_running=max_running, **options)
        launcher = declare(pending, cycle.handler("pending"), limited, ready)
        watcher = declare(processing, cycle.handler("processing"), processing.overrides(**options))
        registry.add_consumer(launcher)
        registry.add_consumer(watcher)


def _id_under_an_alias(spec: object) -> str | None:
    found = getattr(spec, "id", None)
    return job_wire.own_id({"id": plain(found) if isinstance(found, uuid.UUID | str) else found})


def _pauses(job_id: str, timeout: Duration | None) -> Iterator[float]:
    deadline = monotonic() + (math.inf if timeout is None else to_seconds(timeout))

    def until_the_deadline() -> Iterator[float]:
        pause = _FIRST_POLL
        while (left := deadline - monotonic()) > 0:
            yield min(pause, left)
            pause = min(pause * 1.5, _SLOWEST_POLL)
        raise TimeoutError(f"job {job_id!r} has not ended in time, and goes on")

    return until_the_deadline()


def _seconds(option: str, duration: Duration) -> float:
    try:
        return to_seconds(duration)
    except ValueError as error:
        raise ConfigurationError(f"{option}: {error}") from None


def _positive(option: str, duration: Duration) -> float:
    if seconds := _seconds(option, duration):
        return seconds
    raise ConfigurationError(f"{option} must be above zero")
