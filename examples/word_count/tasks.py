"""Split a file into parts, count the words of each, and merge the counts."""

import re
import shutil
import string
import unicodedata
from collections import Counter
from functools import partial
from pathlib import Path

from pydantic import PositiveInt

from workers import Join, TaskQueue, current_lease

# A file that is not UTF-8 never will be, so only the file system's errors are retried.
tasks = TaskQueue("words", processes=2, max_attempts=3, retry_on=OSError)

_PUNCTUATION = string.punctuation + "«»“”‘’…–—¿¡"  # noqa: RUF001
# In UTF-8 these bytes are never within a character, so a cut before one splits no word.
_SPACE = re.compile(rb"\s")


@tasks.task
def split(source: Path, output: Path, part_size: PositiveInt = 2 << 20) -> None:
    """Each part is a step, so after a deploy or a crash the copying goes on where it was."""
    lease = current_lease()
    size, start = source.stat().st_size, 0
    folder = output.with_name(f"{output.name}.{lease.id}.parts")
    folder.mkdir(exist_ok=True)
    parts: list[Path] = []
    while start < size:
        part = folder / f"{len(parts)}.txt"
        start += lease.step(part.name, partial(copy_part, source, start, part_size, part))
        parts.append(part)
    lease.enqueue_on_ack(
        Join(
            map(count.prepare, parts),
            then=merge.prepare(output, folder),
            otherwise=give_up.prepare(source, folder),
        )
    )


def copy_part(source: Path, start: int, size: int, part: Path) -> int:
    """Copy `size` bytes and the rest of the last word. Returns how many that was."""
    with source.open("rb") as reader, part.open("wb") as writer:
        reader.seek(start)
        writer.write(reader.read(size))
        while more := reader.read(1024):
            word_end, *rest = _SPACE.split(more, maxsplit=1)
            writer.write(word_end)
            if rest:
                break
        return writer.tell()


@tasks.task
def count(part: Path) -> dict[str, int]:
    text = unicodedata.normalize("NFC", part.read_text("utf-8-sig")).lower()
    return Counter(filter(None, (word.strip(_PUNCTUATION) for word in text.split())))


@tasks.task
def merge(output: Path, folder: Path) -> None:
    join, counts = current_lease().join, Counter[str]()
    assert join
    for result in join.results():
        counts.update(result)
    with output.open("w", encoding="utf-8") as file:
        file.writelines(f"{times}\t{word}\n" for word, times in counts.most_common())
    shutil.rmtree(folder, ignore_errors=True)
    print(f"{output}: {counts.total():,} words, {len(counts):,} different")


@tasks.task
def give_up(source: Path, folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    print(f"{source} was not counted. Is it UTF-8? See `python -m supervisor dead list words`.")
