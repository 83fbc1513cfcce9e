"""Exceptions that resist being changed, compared or printed. Apps take this file as source."""

from dataclasses import dataclass


def _refuse(*_):
    raise RuntimeError("not to be looked at")


@dataclass(frozen=True)
class Frozen(Exception):
    code: int = 402


class NoStr(Exception):
    __str__ = _refuse


class NoRepr(Exception):
    __repr__ = _refuse


class NoNotes(Exception):
    __notes__ = property(_refuse)


class NoBool(Exception):
    __bool__ = _refuse


class NoHash(Exception):
    __hash__ = __eq__ = _refuse


class NoUtf8(Exception):
    def __str__(self):
        return "half a pair: \ud83d"


HOSTILE = {each.__name__: each for each in (Frozen, NoStr, NoRepr, NoNotes, NoBool, NoHash, NoUtf8)}
