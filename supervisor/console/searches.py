"""Keeps the searches of the open pages. One runs only while its page asks it to go on."""

import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeAlias

from starlette.exceptions import HTTPException

from supervisor.reports.everywhere import Everywhere
from supervisor.reports.partitions import Survey
from supervisor.reports.search import Search

Kept: TypeAlias = Search | Survey | Everywhere

_MOST = 32


class Searches:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: dict[str, tuple[Kept, threading.Lock]] = {}  # the last was used last

    def add(self, search: Kept) -> str:
        token = secrets.token_hex(8)
        with self._lock:
            self._kept[token] = search, threading.Lock()
            if len(self._kept) > _MOST:
                del self._kept[next(iter(self._kept))]
        return token

    @contextmanager
    def using(self, token: str) -> Iterator[Kept]:
        with self._lock:
            if token not in self._kept:
                raise HTTPException(410, "This list has expired. Refresh it, and try again.")
            search, lock = self._kept[token] = self._kept.pop(token)
        with lock:
            yield search
