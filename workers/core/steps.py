"""How a step's value travels, and the two ways in which a step can end its run."""

import functools
import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from workers.core.annotations import json_codec, resolve
from workers.core.codec import Codec
from workers.core.errors import WorkqueueError

MOST_STEPS = 10_000
_LONGEST_NAME = 200
_WHAT = "the step's value"


class LeaseLostError(WorkqueueError):
    """Another worker may have this message by now, so no further step of this run is stored."""


class Draining(BaseException):
    """The worker is stopping, so the message goes back before its next step.

    It is not an `Exception`, so that the app's error handling lets it through.
    """


def check_name(name: str, used: set[str]) -> None:
    if not (isinstance(name, str) and 0 < len(name) <= _LONGEST_NAME):
        raise ValueError(f"a step's name must be text of 1 to {_LONGEST_NAME} characters")
    if name in used:
        raise ValueError(
            f"the step {name!r} has already run in this delivery, and would only give its first "
            f'value again: number the steps of a loop, as in f"{name}-{{number}}"'
        )


def codec_for(function: Callable[..., Any]) -> Codec[Any]:
    """By the function's return annotation, or else for plain JSON."""
    while isinstance(function, functools.partial):
        function = function.func
    if not inspect.isroutine(function := inspect.unwrap(function)):
        function = type(function).__call__
    hint = getattr(function, "__annotations__", {}).get("return", Any)
    # An annotation may be text that names a class local to the function's surroundings.
    is_closure = isinstance(hint, str) and inspect.isfunction(function)
    hint = resolve(
        _WHAT, hint, function, inspect.getclosurevars(function).nonlocals if is_closure else {}
    )
    with suppress(TypeError):  # unhashable
        return _cached_codec(hint)
    return json_codec(_WHAT, hint)


@functools.lru_cache(256)
def _cached_codec(hint: Any) -> Codec[Any]:
    return json_codec(_WHAT, hint)
