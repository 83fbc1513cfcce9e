"""A queue's two lists, its live messages and its dead letters, behind one interface."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, TypeAlias

from workers.broker.inspect.admin import Admin
from workers.broker.inspect.dead import DeadLetter
from workers.broker.inspect.listing import Outcome, Selection, Step
from workers.broker.inspect.messages import Message, State
from workers.core import tracebacks
from workers.core.text import shorten

Item: TypeAlias = Message | DeadLetter

_LONGEST_HEADLINE = 200
# The exception's module, and the line with which pydantic points to its manual.
_NOISE = re.compile(r"(?m)\A(\w+\.)+(?=\w+(:|$))|^ *For further information visit \S+$")


@dataclass(frozen=True)
class Filter:
    """Only live messages have a `state` or a `partition`."""

    state: State | None = None
    match: str | None = None
    task: str | None = None
    partition: str | None = None
    cause: str | None = None

    def __bool__(self) -> bool:
        return self != Filter()

    def admits(self, item: Item) -> bool:
        return self.cause in (None, item.cause) and self.admits_any_cause(item)

    def admits_any_cause(self, item: Item) -> bool:
        """The scan has applied the `state` already."""
        if self.task not in (None, item.task):
            return False
        if self.partition not in (None, getattr(item, "partition", None)):
            return False
        if self.match is None:
            return True
        text = "\n".join((item.id, payload_text(item), item.reason, item.error)).casefold()
        return any(needle in text for needle in self._needles)

    @cached_property
    def _needles(self) -> set[str]:
        """In a JSON payload, the text may be written with escapes."""
        text = self.match or ""
        return {text.casefold(), json.dumps(text)[1:-1].casefold()}


class Lister(ABC):
    """`VERBS` has each action, and what a message is said to be after it."""

    NOUN: ClassVar[str]
    VERBS: ClassVar[Mapping[str, str]]
    IS_NEWEST_FIRST: ClassVar[bool] = False

    def __init__(self, admin: Admin) -> None:
        self.admin = admin

    @abstractmethod
    def step(self, cursor: Any, wanted: Filter, *, whole: bool) -> Step[Any]:
        """One short step of a scan, which begins at None. Only the `state` is filtered yet."""

    @abstractmethod
    def read(self, ids: Sequence[str], *, whole: bool) -> Iterator[Item]:
        """Those of the `ids` that are still there."""

    @abstractmethod
    def act(self, action: Any, selection: Selection) -> Iterator[tuple[str, Outcome]]: ...


class Messages(Lister):
    NOUN = "message"
    VERBS: ClassVar = {"run": "made due", "park": "parked", "delete": "deleted"}

    def step(self, cursor: Any, wanted: Filter, *, whole: bool) -> Step[Message]:
        whole = whole or bool(wanted.match)
        return self.admin.scan_messages(cursor, wanted.state, wanted.partition, whole=whole)

    def read(self, ids: Sequence[str], *, whole: bool) -> Iterator[Message]:
        return self.admin.messages(ids, whole=whole)

    def act(self, action: Any, selection: Selection) -> Iterator[tuple[str, Outcome]]:
        return self.admin.act_on_messages(action, selection)


class Letters(Lister):
    NOUN = "dead letter"
    VERBS: ClassVar = {"retry": "retried", "purge": "purged"}
    IS_NEWEST_FIRST = True

    def __init__(self, admin: Admin) -> None:
        super().__init__(admin)
        self._sent_back: set[bytes] = set()

    def step(self, cursor: Any, wanted: Filter, *, whole: bool) -> Step[DeadLetter]:
        return self.admin.scan_dead(cursor, whole=whole or bool(wanted.match))

    def read(self, ids: Sequence[str], *, whole: bool) -> Iterator[DeadLetter]:
        return self.admin.dead_letters(ids, whole=whole)

    def act(self, action: Any, selection: Selection) -> Iterator[tuple[str, Outcome]]:
        return self.admin.act_on_dead(action, selection, self._sent_back)


def payload_text(item: Item) -> str:
    return item.data.decode(errors="backslashreplace")


def headline(error: str) -> str:
    """A traceback's last exception, on one line."""
    words = _NOISE.sub("", tracebacks.last_exception(error)).split()
    return shorten(" ".join(words), _LONGEST_HEADLINE)


def trouble_of(item: Item) -> str:
    """What went wrong last, on one line. An error from before a rejection is not that."""
    if item.cause == item.reason:
        return shorten(item.reason, _LONGEST_HEADLINE)
    return headline(item.error) or item.cause
