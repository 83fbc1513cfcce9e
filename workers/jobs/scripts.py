"""The scripts on a job's record. Each runs on its manager's pending queue."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from workers.broker.scripts import Script

# Redis's time, and the record's fields and values in turn.
Recorded: TypeAlias = tuple[int, list[bytes]]


class SubmitJob(Script[int], file="job_submit.lua"):
    """Queue a job and record it, unless its id is taken."""

    id: bytes
    fields: Sequence[bytes]
    keep: int
    max_duration: int | None


class BeginJob(Script[Recorded | None], file="job_begin.lua"):
    """Begin a worker's turn at a job. Returns nothing if the message has no work left in it.

    This is the fence between cancel and launch: either the job is cancelled by now and never
    starts, or it counts as started and a cancel must stop it.
    """

    id: bytes
    role: str
    message: str
    queued_at: int | None
    keep: int
    max_duration: int | None


class RecordJob(Script[Recorded | None], file="job_record.lua"):
    """Record what came of a call to the backend. The first final state wins.

    The `event` names a function of the script, and `details` are its arguments.
    """

    id: bytes
    event: str
    details: Sequence[bytes | int]


class CancelJob(Script[int], file="job_cancel.lua"):
    """Returns whether it did, or -1 if there is no record and none was `found` to make."""

    id: bytes
    found: Mapping[str, object] | None = None


class ReadJob(Script[list[bytes]], file="job_read.lua"):
    """Returns the record's fields and values in turn."""

    id: bytes


class IndexJobs(Script[tuple[list[int], list[bytes], int]], file="job_index.lua"):
    """Returns the counts of these `statuses`, a page of their ids, and the unread entries."""

    statuses: Sequence[str]
    offset: int
    count: int


class FindStopping(Script[tuple[int, list[bytes]]], file="job_stopping.lua"):
    """Jobs that have ended, and whose backend has yet to stop their work, still hold their places.

    Returns how many cancelled jobs are so, and those of `ids` that are.
    """

    ids: Sequence[bytes]
