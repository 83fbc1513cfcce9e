"""Lists what is enqueued."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from workers.api import stand_in
from workers.testing.memory.ledger import Ledger, Stored


@dataclass(frozen=True)
class Sent:
    """One enqueue, decoded as a worker would get it."""

    queue: str
    """The queue's key."""
    task: str | None
    """The task's name, or None on a queue with one handler."""
    args: dict[str, Any] | None
    """A task's arguments by name, without the defaults of those that were left out."""
    message: Any
    """The message of a queue with one handler."""
    options: dict[str, Any]
    """The enqueue options as they were given, with the task's `priority` and `expires`."""
    id: str
    """The message's id."""


@contextmanager
def recorded() -> Iterator[list[Sent]]:
    """Check and list every enqueue of this process, and run none. It needs no Redis.

    Duplicates are listed too. Of a join, the members are. Handles are `pending` until cancelled.
    """
    recorder = _Recorder()
    with stand_in.installed(recorder):
        yield recorder.sent


class _Recorder(Ledger):
    def __init__(self) -> None:
        super().__init__()
        self.sent: list[Sent] = []

    def keep(self, message: Stored) -> Stored:
        spec, value = message.queue.spec, message.message()
        task, args = spec.codec.call_in(value) or (None, None)
        options = dict(message.envelope.options or {})
        self.sent.append(Sent(spec.key, task, args, None if task else value, options, message.id))
        return super().keep(message)
