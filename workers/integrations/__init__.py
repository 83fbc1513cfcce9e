"""Fits a worker to the libraries that the app has set up.

A library is looked for among the modules that are loaded already, so an app that does not use it
pays nothing. Only the other modules of this package import one.
"""

import sys
import threading
from collections.abc import Callable
from typing import Any


def install() -> list[Callable[[Any, Any], Any]]:
    """Returns the hooks to enter around each handler, outermost first. It may be called again.

    Each is given the decoded message and the engine's `Run`.
    """
    hooks: list[Callable[[Any, Any], Any]] = []
    if _uses_sentry():
        from workers.integrations import sentry

        sentry.install()
        hooks.append(sentry.scope_of_message)
    if uses_django():
        from workers.integrations import django

        hooks.append(django.Request)
    if _has_flask_context():
        from workers.integrations import flask

        hooks.append(flask.context_of_message)
    return hooks


def leave_the_parent() -> None:
    """In a child process, which must not send what its parent has queued."""
    if _uses_sentry():
        from workers.integrations import sentry

        sentry.renew_transport()


def close_connections() -> None:
    """Close the database connections that the app's code has left open on this thread."""
    if uses_django():
        from workers.integrations import django

        django.close_connections()


async def aclose_connections() -> None:
    """Close those that the app's async code has opened outside a handler."""
    if uses_django():
        from workers.integrations import django

        await django.aclose_connections()


def start_flush(timeout: float) -> threading.Thread | None:
    """A thread that sends the error reports still waiting, also if no exit hook will run."""
    if not _uses_sentry():
        return None
    from workers.integrations import sentry

    thread = threading.Thread(target=sentry.flush, args=[timeout], name="last events", daemon=True)
    thread.start()
    return thread


def _uses_sentry() -> bool:
    sdk: Any = sys.modules.get("sentry_sdk")
    return hasattr(sdk, "isolation_scope") and sdk.is_initialized()  # from version 2 on


def uses_django() -> bool:
    return "django.db" in sys.modules and sys.modules["django.conf"].settings.configured


def _has_flask_context() -> bool:
    return bool(getattr(sys.modules.get("flask"), "has_app_context", bool)())
