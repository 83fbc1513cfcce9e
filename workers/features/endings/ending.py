"""What a callback is told of an ending, and how its call's fields say that."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias, cast

from workers.broker.replies import pairs, text_of
from workers.core.envelope import DATA_FIELD, HEADERS_FIELD, Metadata
from workers.features.results.state import Status, TaskState
from workers.features.results.store import Record, cause_in

CALL_FIELD = b"wq1.ended"
REPORTED_FIELD = b"wq1.on_end"
REPORTED = Metadata((REPORTED_FIELD, b"1"), {})


@dataclass(frozen=True)
class Ending:
    """How one message has ended, as `on_end` is told."""

    id: str
    """The message's id."""
    task: str
    """The name of its task, or `""` if it names none."""
    args: dict[str, Any]
    """Its arguments by name. If they fail validation, they are as the payload's JSON has them."""
    status: Literal["succeeded", "failed", "cancelled", "expired"]
    """As in `TaskState`. A message that is deleted, purged or replaced is `cancelled`."""
    result: Any
    """What the task returned if it succeeded, and otherwise None. It needs no `keep_result`."""
    error: str | None
    """Why it failed, as in `TaskState`."""
    failures: int
    """How many runs raised or timed out."""
    headers: Mapping[str, str]
    """The message's headers."""


OnEnd: TypeAlias = Callable[[Ending], object]


class Call(NamedTuple):
    id: str
    ended_at: int  # in milliseconds, on Redis's clock
    record: Record


def call_name(task: str) -> str:
    """What logs, metrics and lists call it."""
    return f"on_end:{task}"


def fields_of(call: Call, headers: bytes | None) -> tuple[bytes, ...]:
    """For a test's call. They lack the payload, which is only for people."""
    task, state, result, payload, deliveries, _ = call.record
    facts = {
        "id": call.id.encode(),
        "at": b"%d" % call.ended_at,
        "task": task.encode(),
        "data": payload or b"",
        "result": result,
        "failures": b"%d" % state.failures,
        "deliveries": b"%d" % deliveries,
        "progress": json.dumps(state.progress).encode(),
        "reason": state.error and state.error.encode(),
    }
    named = {b"ended." + name.encode(): value for name, value in facts.items()}
    named |= {DATA_FIELD: b"{}", CALL_FIELD: state.status.encode(), HEADERS_FIELD: headers}
    return tuple(
        part for name, value in named.items() if isinstance(value, bytes) for part in (name, value)
    )


def call_in(fields: Sequence[bytes]) -> Call:
    """As calls.lua stores it."""
    given = dict(pairs(fields))
    fact = {name[6:].decode(): value for name, value in given.items() if name[:6] == b"ended."}
    state = TaskState(
        cast(Status, text_of(given[CALL_FIELD])),
        json.loads(fact.get("progress", b"null")),
        cause_in(fact.get("reason"), fact.get("error")),
        int(fact["failures"]),
    )
    at, task, deliveries = int(fact["at"]), text_of(fact["task"]), int(fact["deliveries"])
    record = Record(task, state, fact.get("result"), fact["data"], deliveries, at)
    return Call(text_of(fact["id"]), at, record)
