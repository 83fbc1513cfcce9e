"""Reads the state of a message: from where it lies while it lives, and from its record after."""

import json
from typing import Any, NamedTuple

from workers.broker.pooled import Pooled
from workers.broker.replies import text_of
from workers.broker.scripts import Script
from workers.core import tracebacks
from workers.features.results.state import TaskState


class ReadState(Script[list[Any] | None], file="read_state.lua"):
    """Returns a message's task, status, failures, why it is parked or invalid, its last error, its
    progress, its result and the rest of a `Record`; or nothing if it is not known.

    A `waiter` is given the result, or else is notified when the message ends. With `whole` the
    result and the rest are given too.
    """

    id: str
    waiter: str | None
    whole: bool


class Record(NamedTuple):
    task: str
    state: TaskState
    result: bytes | None  # this and the payload are as `Codec.decode` takes them
    # These are read only with `whole`, and only while the message is in its queue or parked.
    payload: bytes | None = None
    deliveries: int = 0
    parked_at: int | None = None


class ResultStore(Pooled):
    def read(
        self, message_id: str, waiter: str | None = None, *, whole: bool = False
    ) -> Record | None:
        """A `waiter` is given the result, or else is notified when the message ends."""
        reply = self.run(ReadState(id=message_id, waiter=waiter, whole=whole))
        if not reply:
            return None
        task, status, failures, reason, error, progress, result, details = reply
        cause = cause_in(reason, error)
        state = TaskState(status.decode(), json.loads(progress or b"null"), cause, failures)
        return Record(text_of(task or b""), state, result, *details or ())


def cause_in(reason: bytes | None, error: bytes | None) -> str | None:
    """From why a message is parked or invalid, and its last traceback."""
    causes = (text_of(reason or b""), tracebacks.last_exception(text_of(error or b"")))
    return ": ".join(filter(None, causes)) or None
