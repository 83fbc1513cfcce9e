"""What the page asks of unfinished joins, and does to them."""

from starlette.routing import Route

from supervisor.console.routing import PAGE_SIZE, One, Page, paged, route
from supervisor.console.watch import Watch
from supervisor.reports import joins


class Joins:
    def __init__(self, watch: Watch) -> None:
        self._watch = watch

    def routes(self) -> list[Route]:
        return [
            route("GET", "/joins", Page, self._page),
            route("GET", "/join", One, self._one),
            route("POST", "/join/cancel", One, self._watch.changing(self._cancel)),
        ]

    def _page(self, asked: Page) -> object:
        admin = self._watch.admin(asked.queue)
        offset, paging = paged(asked.page, joins.store_of(admin).count())
        return paging | {"joins": joins.page(admin, offset, PAGE_SIZE)}

    def _one(self, asked: One) -> object:
        return joins.find({asked.queue: self._watch.admin(asked.queue)}, asked.id)

    def _cancel(self, asked: One) -> object:
        store = joins.store_of(self._watch.admin(asked.queue))
        return {"cancelled": bool(store.read([asked.id])) and store.cancel(asked.id)}
