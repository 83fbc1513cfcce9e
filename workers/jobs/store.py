"""The state of one manager's jobs. Who owns a job is decided by its lease alone."""

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, Generic, Literal, NamedTuple, TypeAlias, get_args

from typing_extensions import TypeVar

from workers.broker.inspect.admin import Admin
from workers.broker.keys import keys_of
from workers.broker.pooled import Pooled
from workers.broker.replies import pairs, text_of
from workers.core.codec import BEFORE_HINTS, Codec
from workers.core.errors import ConfigurationError, RedisUnavailableError
from workers.core.units import to_millis
from workers.jobs.scripts import (
    BeginJob,
    CancelJob,
    FindStopping,
    IndexJobs,
    ReadJob,
    RecordJob,
    SubmitJob,
)
from workers.jobs.wire import UNNAMED_PENDING, JobEntry, Role, pending_key_of, processing_key
from workers.redis.address import Address
from workers.redis.connection import unless_refused
from workers.redis.scripts import Command

Result = TypeVar("Result", default=Any)
Status: TypeAlias = Literal["pending", "processing", "succeeded", "failed", "cancelled"]
STATUSES: tuple[Status, ...] = get_args(Status)
DEFAULT_KEEP = 7 * 86400.0

_ENTRIES_PER_CALL = 200

# The pending queues of the managers that this process has declared.
declared_managers: set[str] = set()


@dataclass(frozen=True)
class JobState(Generic[Result]):
    """What is known of a job. Times are Redis's, in UTC."""

    id: str
    """As `submit` returned it."""
    status: Status
    """`pending`, then `processing`, then `succeeded`, `failed` or `cancelled`."""
    result: Result = None  # type: ignore[assignment]
    """What the backend reported at the end."""
    error: str | None = None
    """Why it failed or, until it ends, what the backend last raised."""
    error_streak: int = 0
    """How many calls in a row have raised."""
    cleanup_error: str | None = None
    """What the backend last raised after the end, until the cleanup succeeds."""
    progress: Any = None
    """What the backend last reported while it ran."""
    submitted_at: datetime | None = None
    """When it was submitted."""
    started_at: datetime | None = None
    """When `launch` was first called."""
    updated_at: datetime | None = None
    """When this state last changed."""
    finished_at: datetime | None = None
    """When it got its final status."""

    @property
    def final(self) -> bool:
        """Whether it has ended."""
        return self.status not in ("pending", "processing")


class Turn(NamedTuple):
    """A job as its worker sees it. `unanswered` counts turns since one last recorded anything."""

    state: JobState
    time_left: float | None
    must_stop: bool
    steps_done: int
    unanswered: int


class JobStore(Pooled):
    def __init__(
        self,
        address: Address,
        pending: str,
        processing: str,
        group: str,
        results: Codec[Any] | None = None,
    ) -> None:
        super().__init__(address, keys_of(pending), group)
        self._processing = keys_of(processing)
        self._results = results

    def counts(self) -> dict[str, int]:
        counts, _, unread = self.run(IndexJobs(statuses=STATUSES, offset=0, count=0))
        found: dict[str, int] = dict(zip(STATUSES, counts, strict=True))
        # A plain producer's jobs have no record until they are claimed.
        return found | {"pending": max(found["pending"], unread)}

    def list(self, status: str | None, offset: int, count: int) -> Sequence[JobState]:
        """Jobs of one status, or of each in turn. Unended: oldest first. Ended: newest first."""
        statuses = [status] if status else STATUSES
        _, found, _ = self.run(IndexJobs(statuses=statuses, offset=offset, count=count))
        ids = [job_id.decode() for job_id in found]
        records = unless_refused(self.attempt(list(map(self._read, ids)))) if ids else []
        return [_state(i, _decoded(flat)) for i, flat in zip(ids, records, strict=True) if flat]

    def stopping(self, ids: Sequence[str] = ()) -> tuple[int, set[str]]:
        """How many cancelled jobs still hold their places, and which of `ids` are being stopped."""
        count, found = self.run(FindStopping(ids=list(map(_encoded, ids))))
        return count, {each.decode() for each in found}

    def get(self, job_id: str) -> JobState | None:
        """Searches the queues for a job that has no record, which takes longer."""
        if state := self.recorded(job_id):
            return state
        if entry := self._search(job_id):
            return JobState(job_id, entry.role, submitted_at=_time(entry.queued_at))
        return self.recorded(job_id)  # it may have run while we searched

    def recorded(self, job_id: str) -> JobState | None:
        """With its result as the declared type, if there is one."""
        if not (record := _decoded(self.call(self._read(job_id)) or ())):
            return None
        state = _state(job_id, record)
        if self._results is None or state.status != "succeeded":
            return state
        parts = record.get("result", "null"), record.get("result_hints", "")
        result = self._results.decode(BEFORE_HINTS.join(map(str.encode, parts)))
        return replace(state, result=result)

    def cancel(self, job_id: str, keep: float = DEFAULT_KEEP) -> bool:
        """False if the job has ended already, or is unknown."""
        outcome = self.run(CancelJob(id=_encoded(job_id)))
        if outcome == -1:
            found = None
            if entry := self._search(job_id):
                found = {
                    "queue": entry.role,
                    "message": entry.message_id,
                    "submitted_at": entry.queued_at or to_millis(time.time()),
                    "keep": to_millis(keep),
                }
            outcome = self.run(CancelJob(id=_encoded(job_id), found=found))
        return outcome == 1

    def submit(
        self, job_id: str, fields: Sequence[bytes], keep: float, max_duration: float | None
    ) -> None:
        millis, longest = _limits(keep, max_duration)
        self.store(SubmitJob(id=_encoded(job_id), fields=fields, keep=millis, max_duration=longest))

    def begin(self, entry: JobEntry, keep: float, max_duration: float | None) -> Turn | None:
        """None if the job needs nothing of this entry: it is over, or another entry has it."""
        millis, longest = _limits(keep, max_duration)
        begin = BeginJob(
            id=_encoded(entry.job_id),
            role=entry.role,
            message=entry.message_id,
            queued_at=entry.queued_at,
            keep=millis,
            max_duration=longest,
        )
        reply = self.run(begin)
        return _turn(entry.job_id, *reply) if reply else None

    def record(self, job_id: str, event: str, *details: bytes | int) -> Turn:
        """`event` names a function in job_record.lua."""
        reply = self.run(RecordJob(id=_encoded(job_id), event=event, details=details))
        if not reply:
            raise RedisUnavailableError(f"the record of job {job_id!r} was deleted or evicted")
        return _turn(job_id, *reply)

    def require_one_slot(self) -> None:
        if self.address.topology == "cluster" and self.keys.slot != self._processing.slot:
            raise ConfigurationError(
                f"{self.keys.stream} and {self._processing.stream} lie in different slots, so "
                "Redis Cluster cannot move a job between them: give the JobManager a name="
            )

    def _read(self, job_id: str) -> Command:
        return ReadJob(id=_encoded(job_id)).on(self.keys)

    def _search(self, job_id: str) -> JobEntry | None:
        # In the order in which a job travels, so that one on the move is not missed.
        streams: dict[Role, str] = {
            "pending": self.keys.stream,
            "processing": self._processing.stream,
        }
        for role, stream in streams.items():
            for entry_id, fields in self._entries(stream):
                if (entry := JobEntry.read(role, entry_id, fields)).job_id == job_id:
                    return entry
        return None

    def _entries(self, stream: str) -> Iterator[tuple[str, Sequence[bytes]]]:
        after = b"-"
        while page := self.call(("XRANGE", stream, after, "+", "COUNT", _ENTRIES_PER_CALL)):
            yield from ((entry_id.decode(), fields) for entry_id, fields in page)
            if len(page) < _ENTRIES_PER_CALL:
                return
            after = b"(" + page[-1][0]


def find_stores(admins: Mapping[str, Admin]) -> dict[str, JobStore]:
    """The managers among these queues, by the key of their pending queue."""
    return {
        key: JobStore(admin.address, key, processing, admin.group)
        for key, admin in admins.items()
        if (processing := processing_key(key)) and holds_jobs(admin)
    }


def holds_jobs(queue: Pooled) -> bool:
    """A plain queue may have a key like a manager's, so it takes a declaration or a job to tell."""
    if not (key := pending_key_of(queue.keys.stream)):
        return False
    pending = keys_of(key)
    if pending.stream in declared_managers or pending.stream == UNNAMED_PENDING:
        return True
    indexes = (f"{pending.prefix}jobs:{status}" for status in STATUSES)
    return queue.attempt([("EXISTS", *indexes)]) != [0]


def _turn(job_id: str, now: int, flat: Sequence[bytes]) -> Turn:
    record = _decoded(flat)
    return Turn(
        state=_state(job_id, record),
        time_left=max(0, int(record["deadline"]) - now) / 1000 if "deadline" in record else None,
        must_stop="stop" in record,
        steps_done=int(record.get("steps_done", 0)),
        unanswered=int(record.get("unanswered", 0)),
    )


def _state(job_id: str, record: Mapping[str, Any]) -> JobState:
    return JobState(
        id=job_id,
        status=record["status"],
        result=json.loads(record.get("result", "null")),
        error=record.get("error"),
        error_streak=int(record.get("error_streak", 0)),
        cleanup_error=record.get("cleanup_error"),
        progress=json.loads(record.get("progress", "null")),
        submitted_at=_time(record.get("submitted_at")),
        started_at=_time(record.get("started_at")),
        updated_at=_time(record.get("updated_at")),
        finished_at=_time(record.get("finished_at")),
    )


def _decoded(flat: Sequence[bytes]) -> dict[str, str]:
    return {text_of(name): text_of(value) for name, value in pairs(flat)}


def _encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def _limits(keep: float, max_duration: float | None) -> tuple[int, int | None]:
    return to_millis(keep), to_millis(max_duration or 0) or None


def _time(millis: str | int | None) -> datetime | None:
    return None if millis is None else datetime.fromtimestamp(int(millis) / 1000, UTC)
