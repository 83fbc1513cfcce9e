"""Turns a function of a model into a route."""

import json
import math
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, PositiveInt, ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from workers.core.settings import explain

PAGE_SIZE = 50
LONGEST_TEXT = 64 * 1024
LONGEST_CELL = 200

T = TypeVar("T")


class One(BaseModel):
    queue: str
    id: str


class Page(BaseModel):
    queue: str
    page: PositiveInt = 1


def route(method: str, path: str, model: type[BaseModel], answer: Callable[[Any], object]) -> Route:
    async def endpoint(request: Request) -> Response:
        try:
            if method == "GET":
                asked = model.model_validate(dict(request.query_params))
            else:
                asked = model.model_validate_json(await request.body())
        except ValidationError as error:
            raise HTTPException(400, _cause(error)) from None
        result = await run_in_threadpool(answer, asked)
        if isinstance(result, Response):
            return result
        return Response(json.dumps(result), media_type="application/json")

    return Route(path, endpoint, methods=[method])


def named(key: str, known: Mapping[str, T], kind: str) -> T:
    if key not in known:
        raise HTTPException(404, f"the console shows no {kind} named {key!r:.80}")
    return known[key]


def attachment(queue: str, name: str, content: bytes) -> Response:
    """A file for the browser to save."""
    stem = re.sub(r"[^A-Za-z0-9_-]+", "_", f"{queue[-100:]}-{name[:100]}").strip("_-")
    suffix = "json" if content.lstrip()[:1] in (b"{", b"[") else "bin"
    saved = {"Content-Disposition": f'attachment; filename="{stem}.{suffix}"'}
    return Response(content, headers=saved, media_type="application/octet-stream")


def paged(page: int, total: int) -> tuple[int, dict[str, Any]]:
    """A page past the end, as after a purge, is the last one."""
    page = max(1, min(page, math.ceil(total / PAGE_SIZE)))
    return (page - 1) * PAGE_SIZE, {"page": page, "size": PAGE_SIZE, "total": total}


def _cause(error: ValidationError) -> str:
    is_of_fields = all(problem["loc"] for problem in error.errors())
    return explain(error, {}) if is_of_fields else "the body must be a JSON object"
