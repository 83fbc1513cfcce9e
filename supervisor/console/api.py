"""What the page asks of the fleet and its jobs, and does to them."""

import json
from datetime import datetime
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.routing import Route

from supervisor.console.history import SPANS
from supervisor.console.joins import Joins
from supervisor.console.lists import Lists
from supervisor.console.routing import (
    LONGEST_CELL,
    LONGEST_TEXT,
    PAGE_SIZE,
    One,
    Page,
    attachment,
    named,
    paged,
    route,
)
from supervisor.console.schedules import Schedules
from supervisor.console.tasks import Tasks
from supervisor.console.watch import Watch
from supervisor.reports.jobs import described, job_counts
from supervisor.reports.states import Fields
from workers.core.text import shorten
from workers.jobs.store import JobStore, Status, find_stores


class _Scope(BaseModel):
    queue: str | None = None
    span: str = ""


class _JobPage(Page):
    status: Status


class _Pause(BaseModel):
    queue: str
    paused: bool


class Api:
    def __init__(self, watch: Watch) -> None:
        self._watch = watch

    def routes(self) -> list[Route]:
        return [
            route("GET", "/fleet", _Scope, self._fleet),
            route("GET", "/jobs", _JobPage, self._jobs),
            route("GET", "/job", One, self._job),
            route("GET", "/job/file", One, self._job_file),
            route("POST", "/pause", _Pause, self._watch.changing(self._pause)),
            route("POST", "/job/cancel", One, self._watch.changing(self._cancel)),
            *Joins(self._watch).routes(),
            *Lists(self._watch).routes(),
            *Schedules(self._watch).routes(),
            *Tasks(self._watch).routes(),
        ]

    def _fleet(self, asked: _Scope) -> object:
        return self._watch.fleet(asked.queue, asked.span if asked.span in SPANS else "2m")

    def _jobs(self, asked: _JobPage) -> object:
        store = self._store(asked.queue)
        counts = job_counts(store)
        offset, paging = paged(asked.page, counts[asked.status])
        jobs = described(store, store.list(asked.status, offset, PAGE_SIZE))
        return paging | {"counts": counts, "jobs": [_job(job, LONGEST_CELL) for job in jobs]}

    def _job(self, asked: One) -> object:
        # The page asks each second, which is too often for `get` to search the streams.
        store = self._store(asked.queue)
        state = store.recorded(asked.id)
        return state and _job(described(store, [state])[0], LONGEST_TEXT, indent=2)

    def _job_file(self, asked: One) -> object:
        if not (state := self._store(asked.queue).recorded(asked.id)):
            raise HTTPException(404, "this job has no record any more")
        return attachment(asked.queue, asked.id, to_json(vars(state), indent=2))

    def _pause(self, asked: _Pause) -> object:
        self._watch.admin(asked.queue).set_paused(asked.paused)
        return {"paused": asked.paused}

    def _cancel(self, asked: One) -> object:
        return {"cancelled": self._store(asked.queue).cancel(asked.id)}

    def _store(self, key: str) -> JobStore:
        return named(key, find_stores(self._watch.admins()), "queue of jobs")


def _job(job: Fields, longest: int, indent: int | None = None) -> dict[str, Any]:
    fields: Fields = job | {"final": job["status"] not in ("pending", "processing")}
    cut = []
    for name, value in fields.items():
        if isinstance(value, datetime):
            fields[name] = value.timestamp()
        elif value is not None and name in ("result", "progress", "error", "cleanup_error"):
            # Written out here, since JavaScript would round large integers.
            is_text = isinstance(value, str)
            text = value if is_text else json.dumps(value, indent=indent, ensure_ascii=False)
            fields[name] = shorten(text, longest)
            cut += [name] * (len(text) > longest)
    return fields | {"cut": cut}
