"""What the page asks of a queue's messages, dead letters and partitions, and does to them."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import partial
from typing import Annotated, Literal

from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.routing import Route

from supervisor.console.routing import (
    LONGEST_CELL,
    LONGEST_TEXT,
    PAGE_SIZE,
    One,
    named,
    paged,
    route,
)
from supervisor.console.searches import Searches
from supervisor.console.watch import Watch
from supervisor.reports.lists import (
    Filter,
    Item,
    Letters,
    Lister,
    Messages,
    payload_text,
    trouble_of,
)
from supervisor.reports.partitions import Survey
from supervisor.reports.progress import carry_out
from supervisor.reports.search import Search
from supervisor.reports.states import Fields
from workers.broker.inspect.admin import Admin
from workers.broker.inspect.listing import Outcome
from workers.broker.inspect.messages import State
from workers.core.clock import monotonic
from workers.core.text import shorten

_LISTERS: dict[str, type[Lister]] = {"messages": Messages, "dead": Letters}
_SECONDS_PER_REQUEST = 0.25
_CAUSES_SHOWN = 20

_Kind = Literal["messages", "dead"]
_Text = Annotated[str, Field(min_length=1)] | None


class _NewSearch(BaseModel):
    queue: str
    kind: _Kind | Literal["partitions"]
    state: State | None = None
    match: _Text = None
    task: _Text = None
    partition: _Text = None
    cause: _Text = None


class _Results(BaseModel):
    search: str
    page: PositiveInt = 1
    advance: bool = False


class _OrderForFound(BaseModel):
    search: str
    action: str
    start: NonNegativeInt
    stop: NonNegativeInt


class _OrderForChosen(BaseModel):
    queue: str
    kind: _Kind
    action: str
    stamps: dict[str, str]


class _Payload(One):
    kind: _Kind


class Lists:
    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        self._searches = Searches()

    def routes(self) -> list[Route]:
        changing = self._watch.changing
        return [
            route("POST", "/search", _NewSearch, self._search),
            route("GET", "/results", _Results, self._results),
            route("GET", "/message", One, partial(self._in_full, "messages")),
            route("GET", "/letter", One, partial(self._in_full, "dead")),
            route("GET", "/payload", _Payload, self._payload),
            route("POST", "/order/found", _OrderForFound, changing(self._order_for_found)),
            route("POST", "/order/chosen", _OrderForChosen, changing(self._order_for_chosen)),
        ]

    def _search(self, asked: _NewSearch) -> object:
        if asked.kind == "partitions":
            return {"search": self._searches.add(Survey(self._admin(asked.queue), PAGE_SIZE))}
        wanted = Filter(**asked.model_dump(exclude={"queue", "kind"}))
        return {"search": self._searches.add(Search(self._lister(asked.kind, asked.queue), wanted))}

    def _results(self, asked: _Results) -> object:
        """Which rows are on a page is fixed by the search. What they show is read anew."""
        with self._searches.using(asked.search) as search:
            until = monotonic() + _SECONDS_PER_REQUEST
            while asked.advance and not search.is_complete and monotonic() < until:
                search.advance()
            offset, paging = paged(asked.page, search.total)
            results = paging | {"examined": search.examined, "is_complete": search.is_complete}
            if isinstance(search, Survey):
                return results | {"rows": search.rows()}
            ids = list(search.selection(offset, offset + PAGE_SIZE))
            found = {item.id: _row(item) for item in search.lister.read(ids, whole=False)}
            return results | {
                "rows": [found.get(each, {"id": each, "is_gone": True}) for each in ids],
                "causes": search.causes.commonest(_CAUSES_SHOWN),
                "more_causes": len(search.causes) > _CAUSES_SHOWN,
            }

    def _in_full(self, kind: str, asked: One) -> object:
        item = self._whole(kind, asked)
        return item and item._asdict() | {
            "data": payload_text(item._replace(data=item.data[:LONGEST_TEXT])),
            "is_whole": item.size <= LONGEST_TEXT,
        }

    def _payload(self, asked: _Payload) -> Response:
        if not (item := self._whole(asked.kind, asked)):
            raise HTTPException(404, f"this {_LISTERS[asked.kind].NOUN} is gone")
        name = re.sub(r"[^A-Za-z0-9_-]+", "_", f"{asked.queue[-100:]}-{item.id[:100]}").strip("_-")
        suffix = "json" if item.data.lstrip()[:1] in (b"{", b"[") else "bin"
        saved = {"Content-Disposition": f'attachment; filename="{name}.{suffix}"'}
        return Response(item.data, headers=saved, media_type="application/octet-stream")

    def _order_for_found(self, asked: _OrderForFound) -> object:
        with self._searches.using(asked.search) as search:
            if isinstance(search, Survey):
                raise HTTPException(400, "a list of partitions takes no order")
            steps = search.act(asked.action, asked.start, min(asked.stop, search.total))
            return _carry_out(search.lister, asked.action, steps)

    def _order_for_chosen(self, asked: _OrderForChosen) -> object:
        lister = self._lister(asked.kind, asked.queue)
        return _carry_out(lister, asked.action, lister.act(asked.action, asked.stamps))

    def _whole(self, kind: str, asked: One) -> Item | None:
        return next(self._lister(kind, asked.queue).read([asked.id], whole=True), None)

    def _lister(self, kind: str, key: str) -> Lister:
        return _LISTERS[kind](self._admin(key))

    def _admin(self, key: str) -> Admin:
        return named(key, self._watch.admins(), "queue")


def _carry_out(
    lister: Lister, action: str, steps: Iterable[tuple[str, Outcome]]
) -> Counter[Outcome]:
    if action not in lister.VERBS:
        raise HTTPException(400, f"the action must be one of {', '.join(lister.VERBS)}")
    return carry_out(steps, lister.VERBS[action])


def _row(item: Item) -> Fields:
    row = item._asdict() | {"data": payload_text(item), "error": trouble_of(item), "fields": None}
    return {
        name: shorten(value, LONGEST_CELL) if isinstance(value, str) and name != "id" else value
        for name, value in row.items()
    }
