"""What the page asks of a queue's messages, dead letters and partitions, and does to them."""

from collections import Counter
from collections.abc import Iterable
from functools import partial
from typing import Annotated, Literal

from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.routing import Route

from supervisor.console.routing import PAGE_SIZE, One, attachment, paged, route
from supervisor.console.rows import in_full, row_of, whereabouts
from supervisor.console.searches import Searches
from supervisor.console.watch import Watch
from supervisor.reports.contents import Item
from supervisor.reports.everywhere import Everywhere
from supervisor.reports.lists import Filter, Letters, Lister
from supervisor.reports.lookup import look_up, messages_in
from supervisor.reports.partitions import Survey
from supervisor.reports.search import Search
from supervisor.reports.stakes import Stakes
from supervisor.reports.states import Fields
from workers.broker.inspect.dead import DeadLetter
from workers.broker.inspect.listing import Outcome
from workers.broker.inspect.messages import Ended, State
from workers.core.clock import monotonic
from workers.core.errors import ReplyLostError, WorkqueueError

_SECONDS_PER_REQUEST = 0.25
_CAUSES_SHOWN = 20
# A page reads its rows each second, and each that lies in one of Celery's lists takes a scan.
_REACH = 5000

_Kind = Literal["messages", "dead"]
_Text = Annotated[str, Field(min_length=1)] | None


class _NewSearch(BaseModel):
    queue: str
    kind: _Kind | Literal["partitions"]
    state: State | Ended | None = None
    match: _Text = None
    task: _Text = None
    partition: _Text = None
    cause: _Text = None


class _SearchOfAll(BaseModel):
    match: str = Field(min_length=1)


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


class _Chosen(BaseModel):
    queue: str
    kind: _Kind
    ids: list[str]


class _Payload(One):
    kind: _Kind
    part: Literal["payload", "result"] = "payload"


class Lists:
    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        self._searches = Searches()

    def routes(self) -> list[Route]:
        changing = self._watch.changing
        return [
            route("POST", "/search", _NewSearch, self._search),
            route("POST", "/search/all", _SearchOfAll, self._search_all),
            route("GET", "/results", _Results, self._results),
            route("POST", "/chosen", _Chosen, self._chosen),
            route("GET", "/whereabouts", One, self._whereabouts),
            route("GET", "/message", One, partial(self._in_full, "messages")),
            route("GET", "/letter", One, partial(self._in_full, "dead")),
            route("GET", "/payload", _Payload, self._payload),
            route("POST", "/order/found", _OrderForFound, changing(self._order_for_found)),
            route("POST", "/order/chosen", _OrderForChosen, changing(self._order_for_chosen)),
        ]

    def _search(self, asked: _NewSearch) -> object:
        if asked.kind == "partitions":
            return {"search": self._searches.add(Survey(self._watch.admin(asked.queue), PAGE_SIZE))}
        wanted = Filter(**asked.model_dump(exclude={"queue", "kind"}))
        lister = self._lister(asked.kind, asked.queue, asked.state)
        return {"search": self._searches.add(Search(lister, wanted))}

    def _search_all(self, asked: _SearchOfAll) -> object:
        return {"search": self._searches.add(Everywhere(self._watch.admins(), asked.match, _REACH))}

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
            if isinstance(search, Everywhere):
                return results | {"rows": _groups_in(search)}
            ids = list(search.selection(offset, offset + PAGE_SIZE))
            found = {item.id: row_of(item) for item in search.lister.read(ids, whole=False)}
            return results | {
                "rows": [found.get(each, {"id": each, "is_gone": True}) for each in ids],
                "causes": search.causes.commonest(_CAUSES_SHOWN),
                "more_causes": len(search.causes) > _CAUSES_SHOWN,
                "warnings": _warnings(search.lister, search.stakes),
                "reach": _REACH,
            }

    def _chosen(self, asked: _Chosen) -> object:
        """Those of the ids that are still there, and what an order for them would do to joins."""
        lister = self._lister(asked.kind, asked.queue)
        items = list(lister.read(asked.ids, whole=False))
        return {"rows": list(map(row_of, items)), "warnings": _warnings(lister, Stakes(items))}

    def _whereabouts(self, asked: One) -> object:
        item = look_up(self._watch.admin(asked.queue), asked.id, _REACH)
        return item and whereabouts(item)

    def _in_full(self, kind: str, asked: One) -> object:
        item = self._whole(kind, asked)
        return item and in_full(item)

    def _payload(self, asked: _Payload) -> Response:
        if not (item := self._whole(asked.kind, asked)):
            raise HTTPException(404, "this message is gone")
        if asked.part == "result":
            result = getattr(item, "result", None) or "null"
            return attachment(asked.queue, f"{item.id}-result", result.encode())
        return attachment(asked.queue, item.id, item.data)

    def _order_for_found(self, asked: _OrderForFound) -> object:
        with self._searches.using(asked.search) as search:
            if not isinstance(search, Search) or not search.lister.VERBS:
                raise HTTPException(400, "this list takes no order")
            steps = search.act(asked.action, asked.start, min(asked.stop, search.total))
            return _carry_out(search.lister, asked.action, steps)

    def _order_for_chosen(self, asked: _OrderForChosen) -> object:
        lister = self._lister(asked.kind, asked.queue)
        return _carry_out(lister, asked.action, lister.act(asked.action, asked.stamps))

    def _whole(self, kind: str, asked: One) -> Item | None:
        item = look_up(self._watch.admin(asked.queue), asked.id, _REACH)
        return item if isinstance(item, DeadLetter) == (kind == "dead") else None

    def _lister(self, kind: str, key: str, state: str | None = None) -> Lister:
        admin = self._watch.admin(key)
        return Letters(admin) if kind == "dead" else messages_in(admin, state, _REACH)


def _carry_out(lister: Lister, action: str, steps: Iterable[tuple[str, Outcome]]) -> Fields:
    """The count of each outcome. They come with any `error`, so that the page can add them up."""
    if action not in lister.VERBS:
        raise HTTPException(400, f"the action must be one of {', '.join(lister.VERBS)}")
    counts = Counter[str]()
    try:
        for _, outcome in steps:
            counts[outcome] += 1
    except WorkqueueError as error:
        return {**counts, "error": str(error), "is_unsure": isinstance(error, ReplyLostError)}
    return dict(counts)


def _warnings(lister: Lister, stakes: Stakes) -> dict[str, list[str]]:
    return {action: stakes.warnings(action) for action in lister.VERBS}


def _groups_in(search: Everywhere) -> list[Fields]:
    return [
        {
            "queue": each.queue,
            "name": each.name,
            "total": each.total,
            "problem": each.problem,
            "rows": list(map(row_of, each.first)),
        }
        for each in search.findings()
    ]
