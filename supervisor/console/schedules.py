"""What the page asks of a queue's schedules, and does to them."""

from typing import Literal

from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.routing import Route

from supervisor.console.routing import PAGE_SIZE, Page, paged, route
from supervisor.console.watch import Watch
from supervisor.reports.schedules import catalogue_of, described
from workers.core.errors import ConfigurationError
from workers.features.schedules.records import UnknownScheduleError


class _Nothing(BaseModel):
    pass


class _Page(Page):
    prefix: str = ""


class _Order(BaseModel):
    queue: str
    name: str
    action: Literal["pause", "resume", "run", "delete"]


class Schedules:
    def __init__(self, watch: Watch) -> None:
        self._watch = watch

    def routes(self) -> list[Route]:
        return [
            route("GET", "/schedules", _Page, self._page),
            route("GET", "/schedules/counts", _Nothing, self._counts),
            route("POST", "/schedules/order", _Order, self._watch.changing(self._order)),
        ]

    def _page(self, asked: _Page) -> object:
        catalogue = catalogue_of(self._watch.admin(asked.queue))
        offset, paging = paged(asked.page, catalogue.count(asked.prefix))
        states = catalogue.page(asked.prefix, offset, PAGE_SIZE)
        return paging | {"schedules": [described(asked.queue, state) for state in states]}

    def _counts(self, _: _Nothing) -> object:
        counts = {}
        for key, admin in self._watch.admins().items():
            try:
                counts[key] = catalogue_of(admin).count()
            except ConfigurationError:  # one that cannot be read does not hide the others
                counts[key] = 0
        return counts

    def _order(self, asked: _Order) -> object:
        catalogue, name = catalogue_of(self._watch.admin(asked.queue)), asked.name
        try:
            if asked.action == "run":
                return catalogue.run(name)._asdict()
            if asked.action == "delete":
                return {"deleted": catalogue.delete(name)}
            catalogue.pause(name, paused=asked.action == "pause")
        except UnknownScheduleError as error:
            raise HTTPException(404, str(error)) from None
        return {}
