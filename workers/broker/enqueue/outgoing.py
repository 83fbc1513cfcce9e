"""Describes messages to a script. Payloads are not text, so they travel outside its JSON."""

from dataclasses import dataclass

from workers.broker.enqueue.batches import with_id
from workers.broker.keys import QueueKeys
from workers.core.envelope import Envelope


@dataclass(slots=True)
class Outgoing:
    keys: QueueKeys
    envelope: Envelope


class Packer:
    """All binary data goes into one argument, since some hosts allow only a few thousand."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []
        self.size = 0
        self.messages = 0

    @property
    def binary(self) -> bytes:
        return b"".join(self._pieces)

    def data(self, data: bytes) -> tuple[int, int]:
        """Its offset and size, for `sent_data` in lua/lib/messages.lua."""
        self._pieces.append(data)
        self.size += len(data)
        return self.size - len(data), len(data)

    def message(self, message: Outgoing) -> dict[str, object]:
        keys, fields, terms = message.keys, message.envelope.fields, message.envelope.terms
        offset, _ = self.data(b"".join(fields))
        sizes = list(map(len, fields))
        self.messages += 1
        return {"queue": keys._asdict(), "terms": with_id(terms), "offset": offset, "sizes": sizes}
