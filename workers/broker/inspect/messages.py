"""A queue's live messages, as an operator reads them and acts on them."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, get_args
from urllib.parse import unquote_to_bytes

from workers.broker.inspect.listing import Listing, Outcome, Selection, Step
from workers.broker.replies import pairs, text_of
from workers.core import tracebacks
from workers.core.envelope import DELIVERED_FIELD, ID_FIELD
from workers.features.partitions.options import PARTITION_FIELD

Action: TypeAlias = Literal["run", "park", "delete"]
State: TypeAlias = Literal["ready", "running", "delayed", "failing"]
STATES: tuple[State, ...] = get_args(State)

_PREVIEW_BYTES = 1024
_STEP_HINTS = b"\xff"  # how lua/step.lua begins the field of a step's hints
# The sources of lua/message_scan.lua that can hold each state. Messages move from the later ones to
# the earlier, so a scan meets none twice.
_SOURCES: dict[State | None, tuple[str, ...]] = {
    None: ("stream", "backlog", "delayed"),
    "ready": ("stream", "backlog", "delayed"),
    "delayed": ("pending", "delayed"),
    "running": ("pending",),
    "failing": ("pending",),
}


class Message(NamedTuple):
    """`data` may be only the beginning of the payload's `size` bytes, and `fields` are the rest.

    `reason` says why it last failed validation. `progress` is JSON. `steps` names those that are
    done, if it was read whole by its id.
    """

    id: str
    state: State
    data: bytes
    size: int
    task: str | None
    partition: str | None
    fields: dict[str, str]
    queued_at: float | None
    due_at: float | None
    deliveries: int
    failures: int = 0
    crashes: int = 0
    error: str = ""
    reason: str = ""
    cause: str = ""
    failed_at: float | None = None
    progress: str | None = None
    owner: str | None = None
    cancelled: bool = False
    stamp: str = "0@"
    steps: Sequence[str] = ()


class Cursor(NamedTuple):
    """The sources that are left, each with its end as the scan began; and a place in the first."""

    sources: list[tuple[str, str]]
    after: list[str] | None = None


class CommonCause(NamedTuple):
    """`found` of the `sampled` failing messages have this cause, and one has this `error`."""

    cause: str
    error: str
    found: int
    sampled: int


class LiveMessages(Listing):
    group: str

    def messages(self, ids: Sequence[str], *, whole: bool) -> Iterator[Message]:
        for row, fields in self._in_steps("message_read", ids, **self._reading(whole)):
            steps = [text_of(name) for name in fields if not name.startswith(_STEP_HINTS)]
            yield _message(row)._replace(steps=sorted(steps, key=_by_number))

    def scan_messages(
        self,
        cursor: Cursor | None,
        state: State | None,
        partition: str | None = None,
        *,
        whole: bool,
    ) -> Step[Message]:
        """The stream, then the backlog, and then the delayed messages by their due times.

        A `partition` only spares it the rest of the backlog: others' messages are found too.
        """
        sources, after = cursor or self._first_cursor(state)
        if not sources:
            return Step([], 0, None)
        source, last = sources[0]
        rows, examined, after = self.run(
            "message_scan",
            source=source,
            after=after,
            last=last,
            state=state,
            partition=partition,
            **self._reading(whole),
        )
        cursor = Cursor(sources, list(map(text_of, after))) if after else Cursor(sources[1:])
        return Step(list(map(_message, rows)), examined, cursor if cursor.sources else None)

    def scan_partitions(self, cursor: bytes | None) -> Step[tuple[str, int]]:
        """The name and the backlog of each partition that has one."""
        rows, cursor = self.run("partitions", cursor or b"")
        found = [(text_of(unquote_to_bytes(name)), length) for name, length in rows]
        return Step(found, len(rows), cursor)

    def act_on_messages(
        self, action: Action, selection: Selection
    ) -> Iterator[tuple[str, Outcome]]:
        """Each in one atomic step."""
        order = {"action": action, "group": self.group}
        for message_id, outcome in self._in_steps("message_act", [*selection], selection, **order):
            yield text_of(message_id), outcome.decode()

    def commonest_cause(self) -> CommonCause | None:
        if not (reply := self.run("failing_sample")):
            return None
        cause, error, found, sampled = reply
        return CommonCause(text_of(cause), text_of(error), found, sampled)

    def _first_cursor(self, state: State | None) -> Cursor:
        ends = {name.decode(): last.decode() for name, last in pairs(self.run("message_ends"))}
        ends["pending"] = ends.get("stream", "")
        return Cursor([(name, ends[name]) for name in _SOURCES[state] if ends.get(name)])

    def _reading(self, whole: bool) -> dict[str, Any]:
        return {"group": self.group, "longest": None if whole else _PREVIEW_BYTES}


def _message(row: list[Any]) -> Message:
    message_id, queued, state, due, data, size, task, flat, *history = row
    fields = dict(pairs(flat)) if flat else {}
    fields.pop(ID_FIELD, None)
    partition, earlier = fields.pop(PARTITION_FIELD, None), fields.pop(DELIVERED_FIELD, b"")
    message = Message(
        text_of(message_id),
        state.decode(),
        data,
        size,
        task and text_of(task),
        partition and text_of(partition),
        {text_of(name): text_of(value) for name, value in sorted(fields.items())},
        queued_at=queued and int(queued) / 1000,
        due_at=due and float(due) / 1000,
        deliveries=int(earlier[:15]) if earlier.isdigit() else 0,
    )
    return _with_history(message, json.loads(text_of(history[0]))) if history else message


def _by_number(name: str) -> str:
    """Puts part-2 before part-10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name)


def _with_history(message: Message, history: dict[str, Any]) -> Message:
    history["deliveries"] += message.deliveries
    cause = history.pop("cause", None)
    if history.pop("failing"):
        history["cause"] = history.get("reason") or cause or tracebacks.cause_in(history["error"])
        if message.state != "running":
            history["state"] = "failing"
    if "failed_at" in history:
        history["failed_at"] = float(history["failed_at"]) / 1000
    return message._replace(**history)
