"""Checks on the functions and keywords that the app gives us."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any


def accepts(function: Callable[..., Any], arguments: int) -> bool:
    try:
        inspect.signature(function).bind(*range(arguments))
    except TypeError:
        return False
    except ValueError:  # a built-in without a signature: assume that it needs no more
        return arguments < 2
    return True


def known(options: Mapping[str, Any], kind: type) -> Mapping[str, Any]:
    """Refuse keywords that the TypedDict `kind` lacks, as a spelled-out signature would."""
    if unknown := options.keys() - kind.__annotations__.keys():
        raise TypeError(f"{min(unknown)}= is not one of {', '.join(kind.__annotations__)}")
    return options


def yields(function: Callable[..., Any]) -> bool:
    return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)


def is_async(function: Callable[..., Any]) -> bool:
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
