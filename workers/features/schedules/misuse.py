"""Tells when a schedule is declared where no replica would ever fire it."""

import inspect
import sys
from types import FrameType

from workers.core.current import running_lease

_REQUESTS = {
    "django.http.request.HttpRequest",
    "starlette.requests.Request",
    "aiohttp.web_request.BaseRequest",
}

# By worker, the identities of the queues that it serves in this process.
served: dict[object, list[object]] = {}


def wrong_place(queue: object) -> str | None:
    """Where the caller is, if that is known to be no place to declare a schedule of that queue.

    An import is always a right place, even one that a request or a handler sets off.
    """
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_globals.get("__name__") == "importlib._bootstrap":
            return None
        if _serves_a_request(frame):
            return "in a web request"
    if running_lease.get() is not None:
        return "in a handler"
    is_served = any(queue in queues for queues in list(served.values()))
    return "after its worker has started" if is_served else None


def _serves_a_request(frame: FrameType) -> bool:
    code = frame.f_code
    parameters = code.co_varnames[: code.co_argcount]
    if "environ" in parameters and "start_response" in parameters:  # WSGI
        return True
    if "scope" in parameters and "receive" in parameters:  # ASGI, which also has a lifespan
        scope = frame.f_locals.get("scope")
        return isinstance(scope, dict) and scope.get("type") in ("http", "websocket")
    # An ASGI server may run a view on another thread, where only that or its argument tells.
    if code.co_qualname == "WorkerThread.run" and "starlette" in sys.modules:
        return str(frame.f_globals.get("__name__")).startswith("anyio.")
    kinds = (kind for name in parameters for kind in type(frame.f_locals.get(name)).__mro__)
    return any(f"{kind.__module__}.{kind.__name__}" in _REQUESTS for kind in kinds)
