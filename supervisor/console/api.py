"""What the page asks for and does. Lists come a page at a time, however long they are."""

import json
import math
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, Field, PositiveInt, ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from supervisor.console.history import SPANS
from supervisor.console.watch import Watch
from supervisor.reports.progress import carry_out
from workers.core.settings import explain
from workers.core.text import shorten
from workers.store.admin import Admin
from workers.store.dead import Action, DeadLetter
from workers.store.jobs import JobState, JobStore, Status, find_stores

PAGE_SIZE = 50
LONGEST_TEXT = 64 * 1024
_LONGEST_CELL = 200

T = TypeVar("T")


class _Scope(BaseModel):
    queue: str | None = None
    span: str = ""


class _Page(BaseModel):
    queue: str
    page: PositiveInt = 1


class _JobPage(_Page):
    status: Status


class _One(BaseModel):
    queue: str
    id: str


class _Pause(BaseModel):
    queue: str
    paused: bool


class _Letters(BaseModel):
    queue: str
    ids: Literal["all"] | list[str]
    cutoff: Annotated[str, Field(pattern=r"^\d{1,16}(\.\d{1,20})?$")] | None = None


class Api:
    def __init__(self, watch: Watch) -> None:
        self._watch = watch

    def routes(self) -> list[Route]:
        return [
            self._route("GET", "/fleet", _Scope, self._fleet),
            self._route("GET", "/dead", _Page, self._dead),
            self._route("GET", "/letter", _One, self._letter),
            self._route("GET", "/payload", _One, self._payload),
            self._route("GET", "/jobs", _JobPage, self._jobs),
            self._route("GET", "/job", _One, self._job),
            self._route("POST", "/pause", _Pause, self._pause),
            self._route("POST", "/dead/retry", _Letters, lambda asked: self._clear("retry", asked)),
            self._route("POST", "/dead/purge", _Letters, lambda asked: self._clear("purge", asked)),
            self._route("POST", "/job/cancel", _One, self._cancel),
        ]

    def _route(
        self, method: str, path: str, model: type[BaseModel], answer: Callable[[Any], object]
    ) -> Route:
        async def endpoint(request: Request) -> Response:
            try:
                if method == "GET":
                    asked = model.model_validate(dict(request.query_params))
                else:
                    asked = model.model_validate_json(await request.body())
            except ValidationError as error:
                raise HTTPException(400, _cause(error)) from None
            result = await run_in_threadpool(answer, asked)
            if method == "POST":
                await run_in_threadpool(self._watch.expire)
            if isinstance(result, Response):
                return result
            return Response(json.dumps(result), media_type="application/json")

        return Route(path, endpoint, methods=[method])

    def _fleet(self, asked: _Scope) -> object:
        return self._watch.fleet(asked.queue, asked.span if asked.span in SPANS else "2m")

    def _dead(self, asked: _Page) -> object:
        admin = self._admin(asked.queue)
        total, cutoff = admin.count_dead()
        offset, paging = _paged(asked.page, total)
        letters = admin.dead_letters(admin.dead_ids(offset, PAGE_SIZE), whole=False)
        return paging | {"cutoff": cutoff, "letters": [_letter_row(letter) for letter in letters]}

    def _letter(self, asked: _One) -> object:
        letter = self._whole_letter(asked)
        return letter and letter._asdict() | {
            "data": _text(letter.data[:LONGEST_TEXT]),
            "is_whole": letter.size <= LONGEST_TEXT,
        }

    def _payload(self, asked: _One) -> Response:
        if not (letter := self._whole_letter(asked)):
            raise HTTPException(404, "this dead letter has been retried or purged")
        saved = {"Content-Disposition": 'attachment; filename="payload"'}
        return Response(letter.data, headers=saved, media_type="application/octet-stream")

    def _jobs(self, asked: _JobPage) -> object:
        store = self._store(asked.queue)
        counts = store.counts()
        offset, paging = _paged(asked.page, counts[asked.status])
        jobs = store.list(asked.status, offset, PAGE_SIZE)
        return paging | {"counts": counts, "jobs": [_job(job, _LONGEST_CELL) for job in jobs]}

    def _job(self, asked: _One) -> object:
        # The page asks each second, which is too often for `get` to search the streams.
        job = self._store(asked.queue).recorded(asked.id)
        return job and _job(job, LONGEST_TEXT, indent=2)

    def _pause(self, asked: _Pause) -> object:
        self._admin(asked.queue).set_paused(asked.paused)
        return {"paused": asked.paused}

    def _clear(self, how: Action, asked: _Letters) -> object:
        admin = self._admin(asked.queue)
        if asked.ids == "all":
            steps = admin.clear_dead_until(how, asked.cutoff or admin.count_dead().cutoff)
        else:
            steps = admin.clear_dead(how, asked.ids)
        return {"cleared": carry_out(steps, "sent back" if how == "retry" else "purged")}

    def _cancel(self, asked: _One) -> object:
        return {"cancelled": self._store(asked.queue).cancel(asked.id)}

    def _whole_letter(self, asked: _One) -> DeadLetter | None:
        return next(self._admin(asked.queue).dead_letters([asked.id], whole=True), None)

    def _admin(self, key: str) -> Admin:
        return _named(key, self._watch.admins(), "queue")

    def _store(self, key: str) -> JobStore:
        return _named(key, find_stores(self._watch.admins()), "queue of jobs")


def _named(key: str, known: Mapping[str, T], kind: str) -> T:
    if key not in known:
        raise HTTPException(404, f"the console shows no {kind} named {key!r:.80}")
    return known[key]


def _cause(error: ValidationError) -> str:
    is_of_fields = all(problem["loc"] for problem in error.errors())
    return explain(error, {}) if is_of_fields else "the body must be a JSON object"


def _paged(page: int, total: int) -> tuple[int, dict[str, Any]]:
    """A page past the end, as after a purge, is the last one."""
    page = max(1, min(page, math.ceil(total / PAGE_SIZE)))
    return (page - 1) * PAGE_SIZE, {"page": page, "size": PAGE_SIZE, "total": total}


def _letter_row(letter: DeadLetter) -> dict[str, Any]:
    last_line = letter.error.strip().rpartition("\n")[2]
    return {
        "id": letter.id,
        "reason": shorten(letter.reason, _LONGEST_CELL),
        "cause": "" if last_line in letter.reason else shorten(last_line, _LONGEST_CELL),
        "data": shorten(_text(letter.data), _LONGEST_CELL),
        "failures": letter.failures,
        "parked_at": letter.parked_at,
    }


def _job(job: JobState, longest: int, indent: int | None = None) -> dict[str, Any]:
    fields: dict[str, Any] = vars(job) | {"final": job.final}
    for name, value in fields.items():
        if isinstance(value, datetime):
            fields[name] = value.timestamp()
        elif value is not None and name in ("result", "progress", "error", "cleanup_error"):
            # Written out here, since JavaScript would round large integers.
            is_text = isinstance(value, str)
            text = value if is_text else json.dumps(value, indent=indent, ensure_ascii=False)
            fields[name] = shorten(text, longest)
    return fields


def _text(data: bytes) -> str:
    return data.decode(errors="backslashreplace")
