"""Gives each message an application context of its own, as Flask gives each request."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import flask


@contextmanager
def context_of_message(message: object, run: object) -> Iterator[None]:
    """`g` and all that is scoped to the context, such as a database session, end with it."""
    inherited: dict[str, Any] = {name: flask.g.get(name) for name in flask.g}
    with flask.current_app.app_context():
        for name, value in inherited.items():
            setattr(flask.g, name, value)
        try:
            yield
        finally:
            # Or the app's teardown functions would close what later messages still need.
            for name, value in inherited.items():
                if flask.g.get(name) is value:
                    flask.g.pop(name, None)
