"""What the page asks of unfinished joins, and does to them."""

from pydantic import BaseModel, PositiveInt
from starlette.routing import Route

from supervisor.console.routing import PAGE_SIZE, One, named, paged, route
from supervisor.console.watch import Watch
from supervisor.reports import joins
from workers.broker.inspect.admin import Admin


class _Page(BaseModel):
    queue: str
    page: PositiveInt = 1


class Joins:
    def __init__(self, watch: Watch) -> None:
        self._watch = watch

    def routes(self) -> list[Route]:
        return [
            route("GET", "/joins", _Page, self._page),
            route("GET", "/join", One, self._one),
            route("POST", "/join/cancel", One, self._watch.changing(self._cancel)),
        ]

    def _page(self, asked: _Page) -> object:
        admin = self._admin(asked.queue)
        offset, paging = paged(asked.page, joins.store_of(admin).count())
        return paging | {"joins": joins.page(admin, offset, PAGE_SIZE)}

    def _one(self, asked: One) -> object:
        return joins.find({asked.queue: self._admin(asked.queue)}, asked.id)

    def _cancel(self, asked: One) -> object:
        store = joins.store_of(self._admin(asked.queue))
        return {"cancelled": bool(store.read([asked.id])) and store.cancel(asked.id)}

    def _admin(self, key: str) -> Admin:
        return named(key, self._watch.admins(), "queue")
