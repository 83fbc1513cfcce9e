"""Serves the console over HTTP until it is told to stop."""

import html
import socket
from collections.abc import Collection
from importlib.resources import files

import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from supervisor.console.api import Api
from supervisor.console.guard import BASIC, Guard, Refusal
from supervisor.console.watch import Watch
from workers.core.errors import WorkqueueError
from workers.declarations.options import FleetSettings

_LARGEST_BODY = 64 * 1024
_SHUTDOWN_SECONDS = 5
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}
_PAGE_PATHS = {"/", *(f"/{each.name}" for each in (files(__package__) / "static").iterdir())}
_REFUSAL_PAGE = """\
<!doctype html>
<html lang="en">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>Workqueue</title>
<h1>{title}</h1>
<p>{reason}.</p>
<p><a href="">Try again</a></p>
"""


def serve(
    listener: socket.socket,
    settings: FleetSettings,
    keys: Collection[str],
    hosts: tuple[str, ...],
    token: str | None,
) -> None:
    """Show these queues, or all, to browsers that ask for one of the `hosts`.

    They must give the settings' password or, if there is none, the `token`.
    """
    password = settings.web_password.get_secret_value() if settings.web_password else None
    with Watch(settings, keys) as watch:
        _serve(listener, Guard(password, token, hosts), watch)


def _serve(listener: socket.socket, guard: Guard, watch: Watch) -> None:
    app = Starlette(
        routes=[
            Mount("/api", routes=Api(watch).routes()),
            Mount("/", StaticFiles(packages=[("supervisor.console", "static")], html=True)),
        ],
        exception_handlers={HTTPException: _explain, WorkqueueError: _explain},
        max_body_size=_LARGEST_BODY,
    )
    config = uvicorn.Config(
        _Guarded(app, guard),
        lifespan="off",
        ws="none",
        log_config=None,
        log_level="warning",
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    # asyncio leaves this off for a socket made elsewhere, and each reply then waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    uvicorn.Server(config).run([listener])


async def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)
    return JSONResponse({"error": " ".join([str(error), *getattr(error, "__notes__", ())])}, 503)


class _Guarded:
    """Stands before the whole app, so that no route can be added outside the guard."""

    def __init__(self, app: ASGIApp, guard: Guard) -> None:
        self._app = app
        self._guard = guard

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        headers = Headers(scope=scope)
        refusal = self._guard.refusal(
            scope["method"], headers, scope["server"][0], is_for_page=scope["path"] in _PAGE_PATHS
        )
        app = _refusing(refusal, headers.get("accept", "")) if refusal else self._app
        await app(scope, receive, send_with_headers)


def _refusing(refusal: Refusal, accept: str) -> Response:
    status, reason, challenge = refusal
    headers = {"WWW-Authenticate": challenge} if challenge else None
    if "text/html" not in accept:
        return JSONResponse({"error": reason}, status, headers)
    title = "The password is missing or wrong" if challenge == BASIC else "The request was refused"
    sentence = reason[0].upper() + reason[1:].removesuffix(".")
    page = _REFUSAL_PAGE.format(title=title, reason=html.escape(sentence))
    return HTMLResponse(page, status, headers)
