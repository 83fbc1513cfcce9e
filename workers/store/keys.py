"""The names of a queue's keys, all in the cluster slot of its stream."""

from functools import cache
from itertools import count
from typing import NamedTuple

from redis.crc import key_slot

FORMAT = "wq1"
WORKER_PREFIX = "wq:"


class QueueKeys(NamedTuple):
    """Scripts take both as their KEYS, and derive the other names from the prefix.

    No key is named by the bare prefix. Declaring it makes Cluster hold a script back while the
    slot is half moved, where it would otherwise fail midway on a key that has already left.
    """

    stream: str
    prefix: str

    @property
    def slot(self) -> int:
        return key_slot(self.stream.encode())


@cache
def keys_of(stream: str) -> QueueKeys:
    _, _, after_brace = stream.partition("{")
    if after_brace.find("}") > 0:
        # The extra colon keeps the keys of `{orders}` apart from those of `orders`.
        return QueueKeys(stream, f"{stream}::{FORMAT}:")
    if "}" not in stream:
        return QueueKeys(stream, f"{{{stream}}}:{FORMAT}:")
    # This name cannot be a hash tag, so borrow a number that hashes alike.
    slot = key_slot(stream.encode())
    tag = next(number for number in count() if key_slot(b"%d" % number) == slot)
    return QueueKeys(stream, f"{{{tag}}}{stream}:{FORMAT}:")
