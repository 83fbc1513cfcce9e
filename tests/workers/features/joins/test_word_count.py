"""The example that counts words, against a count made in one piece."""

import importlib
import random
import shlex
import sys
from collections import Counter
from pathlib import Path

import pytest

from examples import word_count
from workers.testing import drain

WORDS = [
    "the",
    "don't",
    "naïve",
    "größe",
    "слово",
    "हिन्दी",
    "日本語",
    "\N{ROCKET}",
    "à",
    "x" * 1500,
]
SOURCE, OUTPUT = Path("my book.txt"), Path("counts.tsv")


@pytest.fixture
def example(redis_url):
    """Imported anew, since what a test declares ends with it."""
    yield importlib.import_module("examples.word_count.tasks")
    del sys.modules["examples.word_count.tasks"]


def written():
    rows = (line.split("\t") for line in OUTPUT.read_text("utf-8").splitlines())
    return {word: int(times) for times, word in rows}


@pytest.mark.parametrize(
    ("encoding", "newline", "part_size"),
    [("utf-8", "\n", 1), ("utf-8-sig", "\r\n", 2), ("utf-8-sig", "\r", 37), ("utf-8", "\n", 10**6)],
)
def test_the_counts_do_not_depend_on_where_the_parts_end(example, encoding, newline, part_size):
    chance = random.Random(part_size)
    words = chance.choices(WORDS, k=100)
    gaps = [" ", ", ", ".\n\n", "\t", "\N{NO-BREAK SPACE}", "” “"]
    text = "".join(chance.choice(gaps) + word for word in words[1:])
    SOURCE.write_text(words[0] + text, encoding, newline=newline)

    example.split.enqueue(SOURCE, OUTPUT, part_size)
    drain(example.tasks, twice=part_size == 37, timeout=30)

    assert written() == Counter(words)
    assert sorted(Path().iterdir()) == [OUTPUT, SOURCE]


@pytest.mark.parametrize("content", [b"", b"\xef\xbb\xbf", b"\r\n"])
def test_a_file_with_no_words_gives_an_empty_table(example, content):
    SOURCE.write_bytes(content)
    example.split.enqueue(SOURCE, OUTPUT)
    drain(example.tasks)
    assert written() == {}


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_reported_and_not_miscounted(example, capsys, encoding):
    SOURCE.write_text("plain words, and then a café", encoding)
    example.split.enqueue(SOURCE, OUTPUT, 8)
    drain(example.tasks, raise_errors=False)
    assert "Is it UTF-8?" in capsys.readouterr().out
    assert list(Path().iterdir()) == [SOURCE]


def test_the_examples_own_commands_work(fleet):
    Path("README.md").write_text("Café cafe\N{COMBINING ACUTE ACCENT} tea", "utf-8")
    export, enqueue, run = word_count.__doc__.replace("\\\n", "").splitlines()[2:5]

    for command in (enqueue, run):
        done = fleet.run(*shlex.split(command)[3:], app=export.partition("=")[2])
        assert done.returncode == 0, done.stderr

    assert (done.stdout, written()) == ("counts.tsv: 3 words, 2 different\n", {"café": 2, "tea": 1})
