"""The names of a queue's keys, all in the cluster slot of its stream."""

from binascii import crc_hqx
from functools import cache
from itertools import count
from typing import NamedTuple

FORMAT = "wq1"
WORKER_PREFIX = "wq:"
_SLOTS = 16384


class QueueKeys(NamedTuple):
    """Scripts take both as their KEYS, and derive the other names from the prefix.

    No key is named by the bare prefix. Declaring it makes Cluster hold a script back while the
    slot is half moved, where it would otherwise fail midway on a key that has already left.
    """

    stream: str
    prefix: str

    @property
    def slot(self) -> int:
        return slot_of(self.stream)

    def described(self) -> dict[str, str]:
        """As a script is told of another queue."""
        return {"stream": self.stream, "prefix": self.prefix}


@cache
def keys_of(stream: str) -> QueueKeys:
    if _hash_tag(stream):
        # The extra colon keeps the keys of `{orders}` apart from those of `orders`.
        return QueueKeys(stream, f"{stream}::{FORMAT}:")
    if "}" not in stream:
        return QueueKeys(stream, f"{{{stream}}}:{FORMAT}:")
    # This name cannot be a hash tag, so borrow a number that hashes alike.
    slot = slot_of(stream)
    tag = next(number for number in count() if slot_of(str(number)) == slot)
    return QueueKeys(stream, f"{{{tag}}}{stream}:{FORMAT}:")


def slot_of(key: str) -> int:
    return crc_hqx((_hash_tag(key) or key).encode(), 0) % _SLOTS


def _hash_tag(key: str) -> str:
    tag, closing_brace, _ = key.partition("{")[2].partition("}")
    return tag if closing_brace else ""
