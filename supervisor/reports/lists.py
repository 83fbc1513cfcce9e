"""A queue's lists behind one interface: its live messages, its dead letters and what it keeps."""

import json
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, cast

from supervisor.reports.contents import Item, searchable
from workers.broker.inspect.admin import Admin
from workers.broker.inspect.dead import DeadLetter
from workers.broker.inspect.listing import Outcome, Selection, Step
from workers.broker.inspect.messages import Ended, Message, State
from workers.core import tracebacks
from workers.core.clock import monotonic
from workers.core.text import shorten
from workers.features.results.ended import read_ended, scan_ended

# How long an order waits for a failing message that it finds in the middle of another attempt.
_PATIENCE, _BETWEEN_TRIES = 2.0, 0.05
_LONGEST_HEADLINE = 200
_ESCAPES = re.compile(r"\\u[0-9a-fA-F]{4}(?:\\u[0-9a-fA-F]{4})*")
# The exception's module, and the line with which pydantic points to its manual.
_NOISE = re.compile(r"(?m)\A(\w+\.)+(?=\w+(:|$))|^ *For further information visit \S+$")


@dataclass(frozen=True)
class Filter:
    """Dead letters have no `state`."""

    state: State | Ended | None = None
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
        if self.partition not in (None, item.partition):
            return False
        if self.match is None:
            return True
        # An escape has no case to fold, so the text is also searched with those written out.
        text = searchable(item)
        forms = {text, _ESCAPES.sub(lambda found: json.loads(f'"{found[0]}"'), text)}
        return any(needle in form for form in map(str.casefold, forms) for needle in self._needles)

    @cached_property
    def _needles(self) -> set[str]:
        """In a JSON payload, its quotes and line breaks are escaped."""
        text = self.match or ""
        return {text.casefold(), json.dumps(text, ensure_ascii=False)[1:-1].casefold()}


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
    """The live ones."""

    NOUN = "message"
    VERBS: ClassVar = {
        "run": "made due",
        "park": "parked",
        "delete": "deleted",
        "cancel": "cancelled",
        "force": "cancelled",
    }

    def step(self, cursor: Any, wanted: Filter, *, whole: bool) -> Step[Message]:
        whole, state = whole or bool(wanted.match), cast(State | None, wanted.state)
        return self.admin.scan_messages(cursor, state, wanted.partition, whole=whole)

    def read(self, ids: Sequence[str], *, whole: bool) -> Iterator[Message]:
        return self.admin.messages(ids, whole=whole)

    def act(self, action: Any, selection: Selection) -> Iterator[tuple[str, Outcome]]:
        # Those behind the last failing one wait for it, so that a partition is parked in order.
        chosen = list(selection.items())
        split = max((at for at, (_, stamp) in enumerate(chosen, 1) if stamp), default=0)
        yield from self._act_between_attempts(action, dict(chosen[:split]))
        yield from self.admin.act_on_messages(action, dict(chosen[split:]))

    def _act_between_attempts(
        self, action: Any, selection: Selection
    ) -> Iterator[tuple[str, Outcome]]:
        deadline = monotonic() + (0 if action == "run" else _PATIENCE)
        while selection:
            busy = {}
            for message_id, outcome in self.admin.act_on_messages(action, selection):
                stamp = selection.get(message_id)
                if outcome == "running" and stamp and monotonic() < deadline:
                    busy[message_id] = stamp
                else:
                    yield message_id, outcome
            if selection := busy:
                time.sleep(_BETWEEN_TRIES)


class Kept(Lister):
    """Those that have ended in the filter's `state`, for as long as their `keep_result` says."""

    NOUN = "message"
    VERBS: ClassVar = {}
    IS_NEWEST_FIRST = True

    def step(self, cursor: Any, wanted: Filter, *, whole: bool) -> Step[Message]:
        whole, state = whole or bool(wanted.match), cast(Ended, wanted.state)
        step = scan_ended(self.admin, cursor, state, whole=whole)
        if not wanted.match:
            return step
        # The index may lack the one whose id is searched for, so that is read by itself.
        named = self.read([] if cursor else [wanted.match], whole=whole)
        others = (each for each in step.found if each.id != wanted.match)
        return step._replace(found=[*(each for each in named if each.state == state), *others])

    def read(self, ids: Sequence[str], *, whole: bool) -> Iterator[Message]:
        return read_ended(self.admin, ids, whole=whole)

    def act(self, action: Any, selection: Selection) -> Iterator[tuple[str, Outcome]]:
        raise ValueError("a message that has ended takes no order")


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


def headline(error: str) -> str:
    """A traceback's last exception, on one line."""
    words = _NOISE.sub("", tracebacks.last_exception(error)).split()
    return shorten(" ".join(words), _LONGEST_HEADLINE)


def trouble_of(item: Item) -> str:
    """What went wrong last, on one line. An error from before a rejection is not that."""
    if item.cause == item.reason:
        return shorten(item.reason, _LONGEST_HEADLINE)
    return headline(item.error) or item.cause
