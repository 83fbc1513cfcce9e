"""One worker's commands to its queue."""

import json
from collections.abc import Iterator
from typing import Literal

from workers.broker.claim.claiming import Claiming
from workers.broker.recover.recovering import Recovering
from workers.broker.settle.settling import Settling
from workers.core.envelope import DATA_FIELD, field_of


class LeaseStore(Claiming, Settling, Recovering):
    def pending(self) -> Iterator[tuple[bytes, int]]:
        """Each entry that Redis lists as this worker's, with its delivery count."""
        start = b"-"
        while rows := self.connection.call(
            ("XPENDING", self.keys.stream, self.group, start, "+", 1000, self._worker)
        ):
            yield from ((entry, count) for entry, _, _, count in rows)
            start = b"(" + rows[-1][0]

    def payload_of(self, entry: bytes) -> bytes:
        found = self.connection.call(("XRANGE", self.keys.stream, entry, entry))
        return (found and field_of(found[0][1], DATA_FIELD)) or b""

    def failures_of(self, entry: bytes) -> int:
        note = self.connection.call(("HGET", self.keys.prefix + "notes", entry))
        return count_in(note, "failures")


def count_in(note: bytes | None, what: Literal["failures", "interruptions", "ended"]) -> int:
    return int(json.loads(note).get(what, 0)) if note else 0
