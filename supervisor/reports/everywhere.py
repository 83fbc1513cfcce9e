"""Searches every list of every queue for one text."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from supervisor.reports.contents import Item
from supervisor.reports.lists import Filter, Kept, Letters, Lister
from supervisor.reports.lookup import messages_in
from workers.broker.inspect.admin import Admin
from workers.broker.inspect.messages import ENDED
from workers.core.errors import RedisUnavailableError, WorkqueueError

_SHOWN, _PREVIEW_BYTES = 5, 1024


@dataclass
class Findings:
    """Those of one list. `name` is "messages", "dead" or the state in which they have ended."""

    queue: str
    name: str
    lister: Lister
    wanted: Filter
    total: int = 0
    first: list[Item] = field(default_factory=list)
    problem: str | None = None
    _cursor: Any = None

    def advance(self) -> tuple[int, bool]:
        """Returns how many it looked at, and whether any are left."""
        found, examined, self._cursor = self.lister.step(self._cursor, self.wanted, whole=False)
        matches = list(filter(self.wanted.admits, found))
        self.total += len(matches)
        for item in matches[: _SHOWN - len(self.first)]:
            self.first.append(item._replace(data=item.data[:_PREVIEW_BYTES]))
        return examined, self._cursor is not None


class Everywhere:
    """The lists take turns, so that a long one does not keep the others' matches back."""

    def __init__(self, admins: Mapping[str, Admin], match: str, reach: int | None) -> None:
        self.examined = 0
        self._all: list[Findings] = []
        for key, admin in admins.items():
            self._all += [
                Findings(key, "messages", messages_in(admin, reach=reach), Filter(match=match)),
                Findings(key, "dead", Letters(admin), Filter(match=match)),
                *(Findings(key, each, Kept(admin), Filter(each, match)) for each in ENDED),
            ]
        self._unfinished = deque(self._all)

    @property
    def total(self) -> int:
        return sum(each.total for each in self._all)

    @property
    def is_complete(self) -> bool:
        return not self._unfinished

    def advance(self) -> None:
        """Take one step. After an outage it can be taken again."""
        findings = self._unfinished[0]
        try:
            examined, has_more = findings.advance()
        except RedisUnavailableError:
            raise
        except WorkqueueError as error:
            findings.problem, examined, has_more = str(error), 0, False
        self.examined += examined
        self._unfinished.popleft()
        if has_more:
            self._unfinished.append(findings)

    def findings(self) -> list[Findings]:
        return [each for each in self._all if each.total or each.problem]
