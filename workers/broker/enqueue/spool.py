"""Holds many messages between checking them and sending them, in memory that does not grow."""

import marshal
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any, TypeVar

from workers.core.errors import ConfigurationError

T = TypeVar("T")

_IN_MEMORY = 32 * 1024 * 1024
# A batch is what one round trip sends.
_BATCH_MESSAGES, _BATCH_BYTES = 1000, 4 * 1024 * 1024


@contextmanager
def spooled(
    messages: Iterable[T], size_of: Callable[[Any], int] = len
) -> Iterator[tuple[int, Iterator[list[T]]]]:
    """Take in every message, and only then give their number and the messages, in batches."""
    with tempfile.SpooledTemporaryFile(_IN_MEMORY) as file:
        count, sizes = 0, []
        for batch in batched(messages, size_of):
            count += len(batch)
            sizes.append(_write(file, marshal.dumps(batch)))
        file.seek(0)
        yield count, (marshal.loads(file.read(size)) for size in sizes)


def _write(file: IO[bytes], data: bytes) -> int:
    try:
        return file.write(data)
    except OSError as error:
        raise ConfigurationError(
            f"cannot keep the messages in a temporary file ({error.strerror}), and none was sent: "
            "set TMPDIR to a folder with room, or send fewer at once"
        ) from None


def batched(
    messages: Iterable[T],
    size_of: Callable[[T], int],
    most: int = _BATCH_MESSAGES,
    most_bytes: int = _BATCH_BYTES,
) -> Iterator[list[T]]:
    """A message of more than `most_bytes` is a batch by itself."""
    batch: list[T] = []
    size = 0
    for message in messages:
        size += (own := size_of(message))
        if batch and size > most_bytes:
            yield batch
            batch, size = [], own
        batch.append(message)
        if len(batch) == most or size >= most_bytes:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
