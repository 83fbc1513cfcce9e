import io
import json
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from supervisor.commands.records import read_records
from workers import InvalidMessageError

LIMIT = 10_000
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e30, 1e30) | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=6,
)
ENCODINGS = st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
NEWLINES = st.sampled_from(["\n", "\r\n", "\r"])
CHUNKS = st.integers(1, 40)


class Source(io.BytesIO):
    def close(self):
        self.bytes_read = self.tell()


def opened(raw):
    return io.BufferedReader(Source(raw))


def read(raw, chunk=65536, **options):
    with patch("supervisor.commands.records._CHUNK", chunk):
        records = read_records(opened(raw), LIMIT, **options)
        return [(line, json.loads(text)) for line, text in records]


@given(st.lists(VALUES, min_size=2, max_size=5), ENCODINGS, NEWLINES, st.integers(1, 3), CHUNKS)
def test_lines_read_alike_however_they_were_saved(values, encoding, newline, gap, chunk):
    text = (newline * gap).join(json.dumps(value, ensure_ascii=False) for value in values)

    found = read(text.encode(encoding), chunk)

    assert found == [(1 + place * gap, value) for place, value in enumerate(values)]


@given(st.lists(VALUES, max_size=5), ENCODINGS, NEWLINES, st.sampled_from([None, 0, 2]), CHUNKS)
def test_an_array_reads_alike_however_it_was_saved(values, encoding, newline, indent, chunk):
    text = json.dumps(values, indent=indent).replace("\n", newline) + newline * 2

    assert [value for _, value in read(text.encode(encoding), chunk)] == values


@given(st.text('[]{},:"\\ \n1.e-tNa', max_size=20).map(str.encode) | st.binary(max_size=20), CHUNKS)
def test_anything_is_read_or_refused_by_line_wherever_the_chunks_end(raw, chunk):
    def outcome(chunk):
        try:
            return read(raw, chunk)
        except InvalidMessageError as error:
            assert str(error).startswith(("line ", "not Unicode text"))
            return str(error)

    assert outcome(chunk) == outcome(65536)


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        (b'{"a":1}\n\n{"a":2\n{"a":3}\n', "line 3: not valid JSON: expecting ',' .* on line 4"),
        (b'{"a":1},\n{"a":2}', "line 1: text follows the record"),
        (b"1\n2026-01-01\n", "line 2: text follows the record"),
        (b'[\n{"a":1},\n{"a":2}\n', "line 4: the array has no closing"),
        (b'[\n{"a":1}\n{"a":2}]', "line 3: a comma or ]"),
        (b"[\n1]\n[\n2]", "line 3: text follows the array"),
        (b'1\n{"a":NaN}', "line 2: NaN is not JSON"),
        ('1\n"caf\xe9"'.encode("cp1252"), "line 2: not Unicode text"),
        (b"1\n" + b"[" * 9000, "line 2: (the record is nested too deeply|not valid JSON)"),
        (b'1\n"' + b"x" * LIMIT + b'"', "line 2: the record is past the size limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_record_is_named_by_its_line(raw, expected):
    with pytest.raises(InvalidMessageError, match=expected):
        read(raw)


def test_joined_files_and_printed_objects_are_records():
    raw = '\ufeff{"a": 1}\n\ufeff{\n  "a": 2\n}\n\x1a'.encode()

    assert read(raw) == [(1, {"a": 1}), (2, {"a": 2})]


def test_a_lone_array_is_one_record_only_when_asked():
    assert read(b"[1, 2]\n") == [(1, 1), (1, 2)]
    assert read(b"[1, 2]\n", lines=True) == [(1, [1, 2])]


@pytest.mark.parametrize("raw", [b"[" + b"1," * 2_000_000, b"1\n" * 2_000_000], ids=["[", "lines"])
def test_the_first_record_comes_before_much_is_read(raw):
    file = opened(raw)

    assert next(read_records(file, LIMIT)).text == "1"
    assert file.raw.bytes_read < 200_000


def test_an_endless_record_is_refused_before_much_is_read():
    file = opened(b'"' + b"x" * 4_000_000)

    with pytest.raises(InvalidMessageError, match="size limit"):
        next(read_records(file, LIMIT))
    assert file.raw.bytes_read < 200_000
