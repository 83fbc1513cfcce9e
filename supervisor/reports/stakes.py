"""What an order would do to joins, so that whoever gives it can be warned."""

from collections import Counter
from collections.abc import Iterable

from supervisor.reports.contents import Item
from workers.core.text import counted

_NAMED = 3
_HARMS = {
    "park": ("parking",),
    **dict.fromkeys(("delete", "cancel", "force", "purge"), ("member", "callback")),
}
_WARNINGS = {
    "member": "This fails {joins}, by ending {members}. The `then` of a failed join never runs.",
    "parking": "This fails {joins}, by parking {members}. A later retry cannot undo that.",
    "callback": "This ends the callback of {joins}, and drops the members' results.",
}


class Stakes:
    """Counts the messages whose loss harms a join, and keeps the ids of a few such joins."""

    def __init__(self, items: Iterable[Item] = ()) -> None:
        self._counts = Counter[str]()
        self._joins: dict[str, dict[str, None]] = {}
        for item in items:
            self.add(item)

    def add(self, item: Item) -> None:
        if not (join := item.join):
            return
        harms = {
            "member": join.is_needed,
            "parking": not join.survives_parking,
            "callback": join.role == "callback",
        }
        for harm in filter(harms.__getitem__, harms):
            self._counts[harm] += 1
            if len(named := self._joins.setdefault(harm, {})) <= _NAMED:
                named[join.id] = None

    def warnings(self, action: str) -> list[str]:
        return [
            _WARNINGS[harm].format(joins=self._named(harm), members=counted(count, "member"))
            for harm in _HARMS.get(action, ())
            if (count := self._counts[harm])
        ]

    def _named(self, harm: str) -> str:
        ids = list(self._joins[harm])
        rest = " and others" if len(ids) > _NAMED else ""
        return f"the join{'s' * (len(ids) > 1)} {', '.join(ids[:_NAMED])}{rest}"
