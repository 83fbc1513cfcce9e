"""Text as it is read, stored and shown."""

import io
import json

LONGEST_STORED = 16_000


def open_text(file: io.BufferedReader, errors: str = "strict") -> io.TextIOWrapper:
    """UTF-8, -16 or -32, with any line ending."""
    return io.TextIOWrapper(file, json.detect_encoding(file.peek(4)[:4]), errors)


def plain(value: object) -> str:
    """As `str`, but a subclass gives its characters. An Enum's member would give its name."""
    return str.__str__(value) if isinstance(value, str) else str(value)


def shorten(text: str, limit: int, mark: str = "...") -> str:
    return text if len(text) <= limit else text[: limit - len(mark)] + mark


def storable(text: str) -> str:
    """Bounded, and without the lone surrogates that UTF-8 cannot hold."""
    return shorten(text, LONGEST_STORED, " [cut]").encode(errors="backslashreplace").decode()


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
