"""Splits JSON Lines or a JSON array into records, holding only one at a time."""

import io
import json
import re
from collections.abc import Iterator
from typing import NamedTuple, NoReturn

from workers.core.errors import InvalidMessageError
from workers.core.text import open_text

_CHUNK = 64 * 1024
# Beside white space: byte order marks, which joined files have inside, and DOS's end of file.
_BLANK = re.compile(r"[\s\ufeff\u200b\x1a]*")
# The longest token that a chunk's end can cut so that it looks wrong, or whole.
_MARGIN = len("-Infinity")
_NOT_TEXT = "not Unicode text: save the file as UTF-8"


class Record(NamedTuple):
    line: int
    text: str


def read_records(file: io.BufferedReader, limit: int, *, lines: bool = False) -> Iterator[Record]:
    """Yield each record as it was written. `lines` reads a lone array as one record."""
    try:
        # Bytes that are not UTF-8 become surrogates, and are refused with their line's number.
        with open_text(file, "surrogateescape") as text:
            yield from _records(_Text(text, limit), lines)
    except UnicodeDecodeError:
        raise InvalidMessageError(_NOT_TEXT) from None


def _records(text: "_Text", lines: bool) -> Iterator[Record]:
    if text.next_character() == "[" and not lines and not text.has_an_array_on_each_line():
        yield from _elements(text)
        return
    while text.next_character():
        record = text.take_record()
        last_line = text.line
        if text.next_character() and text.line == last_line:
            text.refuse("text follows the record: write one on each line, with no comma after it")
        yield record


def _elements(text: "_Text") -> Iterator[Record]:
    text.skip(1)
    while (character := text.next_character()) != "]":
        if not character:
            text.refuse("the array has no closing ]: is the file cut short?")
        yield text.take_record()
        if (character := text.next_character()) == ",":
            text.skip(1)
        elif character not in ("]", ""):
            text.refuse("a comma or ] must follow each record of the array")
    text.skip(1)
    if text.next_character():
        text.refuse("text follows the array: a file is one array, or one record on each line")


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON: write null, or put it in quotes")


# It only finds where a record ends, so numbers of any length are left unconverted.
_DECODER = json.JSONDecoder(parse_int=len, parse_float=len, parse_constant=_refuse_constant)


class _Text:
    """A window that moves over the file's text and knows its line number."""

    def __init__(self, file: io.TextIOWrapper, limit: int) -> None:
        self._file = file
        self._limit = limit
        self._window = ""
        self._at = 0
        self.line = 1

    def next_character(self) -> str:
        """Move to the next character that matters and return it, or "" at the end."""
        while True:
            self.skip(self._end_of_blanks(self._at) - self._at)
            if self._at < len(self._window) or not self._widen():
                return self._window[self._at : self._at + 1]

    def skip(self, count: int) -> None:
        self.line += self._window.count("\n", self._at, self._at + count)
        self._at += count

    def has_an_array_on_each_line(self) -> bool:
        """Whether this line is a whole value and another line follows."""
        while True:
            end = self._window.find("\n", self._at)
            if end >= 0 and self._end_of_blanks(end) < len(self._window):
                break
            if self._is_past_limit() or not self._widen():
                return False
        try:
            _DECODER.raw_decode(self._window[self._at : end])
        except (ValueError, RecursionError):
            return False
        return True

    def take_record(self) -> Record:
        length = self._measure_record()
        record = Record(self.line, self._window[self._at : self._at + length])
        try:
            record.text.encode()
        except UnicodeEncodeError:
            self.refuse(_NOT_TEXT)
        self.skip(length)
        return record

    def refuse(self, cause: str) -> NoReturn:
        raise InvalidMessageError(f"line {self.line}: {cause}") from None

    def _measure_record(self) -> int:
        while True:
            try:
                _, end = _DECODER.raw_decode(self._window, self._at)
            except json.JSONDecodeError as error:
                is_cut = error.msg.startswith("Unterminated") or self._is_near_the_end(error.pos)
                if is_cut and self._is_past_limit():
                    self._refuse_size()
                # The error is only good for as long as the window has not moved.
                if not (is_cut and self._widen()):
                    self._refuse_syntax(error)
            except RecursionError:
                self.refuse("the record is nested too deeply")
            except ValueError as error:
                self.refuse(str(error))
            else:
                if end - self._at > self._limit:
                    self._refuse_size()
                if not (self._is_near_the_end(end) and self._widen()):
                    return end - self._at

    def _widen(self) -> bool:
        """Doubles what is unread, so that a long record is parsed only a few times."""
        if not (more := self._file.read(max(_CHUNK, len(self._window) - self._at))):
            return False
        self._window, self._at = self._window[self._at :] + more, 0
        return True

    def _end_of_blanks(self, start: int) -> int:
        found = _BLANK.match(self._window, start)
        return found.end() if found else start

    def _is_near_the_end(self, position: int) -> bool:
        return len(self._window) - position <= _MARGIN

    def _is_past_limit(self) -> bool:
        return len(self._window) - self._at > self._limit + _MARGIN

    def _refuse_syntax(self, error: json.JSONDecodeError) -> NoReturn:
        found = self._window[error.pos : error.pos + 1]
        line = self.line + self._window.count("\n", self._at, error.pos)
        place = "" if line == self.line else f", noticed on line {line}"
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        if cause.startswith("Expecting"):
            cause += f" but found {found!r}" if found else " but the text ends"
        self.refuse(f"not valid JSON: {cause[0].lower()}{cause[1:]}{place}")

    def _refuse_size(self) -> NoReturn:
        self.refuse(
            f"the record is past the size limit of {self._limit:,} bytes: "
            "send a reference to the data, or raise WORKQUEUE_MAX_PAYLOAD_SIZE"
        )
