"""How jobs lie in the streams: the queues' names, and what an entry says of its job."""

import re
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, Literal, NamedTuple, TypeAlias

from pydantic_core import from_json

from workers.broker.replies import pairs
from workers.core.envelope import DATA_FIELD, DELIVERED_FIELD, ID_FIELD
from workers.features.dedup.options import DEDUP_FIELD

Role: TypeAlias = Literal["pending", "processing"]

# A manager with no name uses these, which it shares with plain producers and consumers.
UNNAMED_PENDING = "jobs-pending/v2"
UNNAMED_PROCESSING = "jobs-queue/v1"
UNNAMED_GROUP = "wave-message-stream"

# Holds the job's id where the spec has none.
JOB_FIELD = b"wq1.job"
_OF_ONE_QUEUE = (ID_FIELD, DELIVERED_FIELD, DEDUP_FIELD)
_NAMED_PENDING, _PROCESSING = re.compile(r"(\{[^{}]+\}):pending"), re.compile(":processing$")


def pending_key(name: str | None) -> str:
    return UNNAMED_PENDING if name is None else f"{{{name}}}:pending"


def processing_key(pending: str) -> str | None:
    """None if `pending` is not the key of a manager's pending queue."""
    if pending == UNNAMED_PENDING:
        return UNNAMED_PROCESSING
    named = _NAMED_PENDING.fullmatch(pending)
    return f"{named[1]}:processing" if named else None


def pending_key_of(key: str) -> str | None:
    """If this is a key of either of a manager's queues, that of its pending queue."""
    pending = UNNAMED_PENDING if key == UNNAMED_PROCESSING else _PROCESSING.sub(":pending", key)
    return pending if processing_key(pending) else None


def members_of(payload: bytes) -> Mapping[str, Any]:
    """The members of a spec that is a JSON object, including any that its type ignores."""
    try:
        document = from_json(payload)
    except ValueError:
        return {}
    return document if isinstance(document, dict) else {}


def own_id(members: Mapping[str, Any]) -> str | None:
    found = members.get("id")
    return str(found) if type(found) in (str, int) and found != "" else None


class JobEntry(NamedTuple):
    """An entry of either queue, whoever wrote it."""

    role: Role
    message_id: str
    job_id: str
    members: Mapping[str, Any]
    fields: Sequence[bytes]

    @classmethod
    def read(cls, role: Role, entry_id: str, fields: Sequence[bytes]) -> "JobEntry":
        by_name = dict(zip(fields[-2::-2], fields[::-2], strict=True))  # the first of a name counts
        members = members_of(by_name.get(DATA_FIELD, b""))
        message_id = by_name.get(ID_FIELD, b"").decode(errors="replace") or entry_id
        job_id = (
            by_name.get(JOB_FIELD, b"").decode(errors="replace")
            or own_id(members)
            # Two streams may use the same entry id.
            or (message_id if role == "pending" else f"{role}-{message_id}")
        )
        return cls(role, message_id, job_id, members, fields)

    @property
    def queued_at(self) -> int | None:
        """Epoch milliseconds, unless the message's id is not that of an entry."""
        stamp = re.fullmatch(r"(\d{13})-\d+", self.message_id)
        return int(stamp[1]) if stamp else None

    def moved(self) -> tuple[bytes, ...]:
        """The fields for the processing queue: all that came, known or not, byte for byte."""
        kept = (pair for pair in pairs(self.fields) if pair[0] not in (*_OF_ONE_QUEUE, JOB_FIELD))
        return *chain.from_iterable(kept), *id_fields(self.job_id, self.members)


def id_fields(job_id: str, members: Mapping[str, Any]) -> tuple[bytes, ...]:
    return () if job_id == own_id(members) else (JOB_FIELD, job_id.encode())
