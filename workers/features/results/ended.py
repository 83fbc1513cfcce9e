"""The messages that have ended and are kept, as an operator reads them."""

from collections.abc import Iterator, Sequence
from itertools import starmap

from workers.broker.inspect.listing import Scanned, Step, Through, in_steps
from workers.broker.inspect.messages import Ended, Message, message_in
from workers.broker.pooled import Pooled
from workers.broker.replies import text_of
from workers.broker.scripts import Script


class ReadEnded(Script[Through], file="ended_read.lua"):
    """A row for each of these messages that is kept."""

    ids: Sequence[str]
    whole: bool


class ScanEnded(Script[Scanned], file="ended_scan.lua"):
    """The next that have ended with this `status`, newest first."""

    status: Ended
    after: Sequence[str] | None
    whole: bool


def read_ended(queue: Pooled, ids: Sequence[str], *, whole: bool) -> Iterator[Message]:
    return starmap(_ended_in, in_steps(queue, ids, lambda some: ReadEnded(ids=some, whole=whole)))


def scan_ended(
    queue: Pooled, cursor: list[str] | None, status: Ended, *, whole: bool
) -> Step[Message]:
    rows, examined, after = queue.run(ScanEnded(status=status, after=cursor, whole=whole))
    return Step(list(starmap(_ended_in, rows)), examined, after and list(map(text_of, after)))


def _ended_in(packed: bytes, data: bytes) -> Message:
    return message_in(packed, data)._replace(deliveries=None, crashes=None)
