"""The scripts that this process may run. Each is loaded when Redis says that it lacks it."""

import hashlib
from collections.abc import Iterable
from typing import Any, TypeAlias

Command: TypeAlias = tuple[Any, ...]

# By digest.
SOURCES: dict[str, str] = {}


def register(source: str) -> str:
    digest = hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest()
    SOURCES[digest] = source
    return digest


def loading(missing: Iterable[str]) -> list[Command]:
    """The commands that load the scripts with these digests."""
    return [("SCRIPT", "LOAD", SOURCES[digest]) for digest in set(missing)]
