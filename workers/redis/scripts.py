"""The scripts that this process may run. Each is loaded when Redis says that it lacks it."""

import hashlib
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

Command: TypeAlias = tuple[Any, ...]

# By digest.
SOURCES: dict[str, str] = {}
_COMPANIONS: dict[str, Callable[[], Iterable[str]]] = {}


def register(source: str, companions: Callable[[], Iterable[str]]) -> str:
    """Return its digest. `companions` gives those of the scripts to load along with it."""
    digest = hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest()
    SOURCES[digest], _COMPANIONS[digest] = source, companions
    return digest


def loading(missing: Iterable[str]) -> list[Command]:
    """The commands that load the scripts with these digests."""
    digests = {each for digest in set(missing) for each in (digest, *_COMPANIONS[digest]())}
    return [("SCRIPT", "LOAD", SOURCES[digest]) for digest in digests]
