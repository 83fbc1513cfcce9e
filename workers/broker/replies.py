"""Reads what Redis answers."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")


def text_of(raw: bytes) -> str:
    return raw.decode(errors="replace")


def pairs(flat: Sequence[T]) -> Iterator[tuple[T, T]]:
    return zip(flat[::2], flat[1::2], strict=True)
