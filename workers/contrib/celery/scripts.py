"""The signatures of the scripts for Celery's queues. They need no Celery."""

from collections.abc import Mapping, Sequence

from workers.broker.scripts import Script


class Publish(Script[int], file="publish.lua"):
    """Push `messages`, each a list's name and an envelope, and note an `effect` of a run as done.

    With `once`, that is noted in this key instead, which `lasts` for a time. Returns 0, and does
    nothing, if it was done before or the message has ended.
    """

    entry: bytes
    effect: str
    value: bytes
    messages: Sequence[tuple[str, str]]
    once: str | None = None
    lasts: int = 0
    is_repeat: bool = False
    retry: Mapping[str, object] | None = None  # as retries.lua takes it


class Mark(Script[None], file="mark.lua"):
    """Store `marks`, each a key, an entry and a value. The last is that of a run that starts."""

    marks: Sequence[tuple[str, bytes, str]]


class Ring(Script[None], file="ring.lua"):
    """Have one worker poll, since some of these `lists` have messages."""

    lists: Sequence[str]


class ListHeld(Script[list[list[bytes]]], file="list_held.lua"):
    """Returns the id, envelope and mark of what these workers hold, and of the next `delayed`."""

    workers: Sequence[str]
    delayed: bool


class HandBack(Script[tuple[int, int]], file="hand_back.lua"):
    """Return these messages to Celery's `list`, unless they must not run again.

    Returns how many it did return, and how many it left.
    """

    ids: Sequence[str]
    list: str
    acked_late: Mapping[str, bool]
