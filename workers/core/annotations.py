"""Finds the type that an annotation names, and makes sure that its values can travel as JSON."""

import inspect
import typing
from collections import abc
from collections.abc import Callable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any

from workers.core.codec import Codec, UndeclaredCodec
from workers.core.errors import ConfigurationError

_ONLY_IN_ONE_PROCESS = {
    type,
    abc.Callable,
    abc.Iterable,
    abc.Iterator,
    abc.Generator,
    abc.Awaitable,
}


def resolve(
    what: str, annotation: Any, function: Callable[..., Any], local_names: Mapping[str, Any]
) -> Any:
    """One at a time, since a function's other annotations may name what is never imported."""
    holder = SimpleNamespace(__annotations__={"value": annotation})
    global_names = getattr(inspect.unwrap(function), "__globals__", {})
    try:
        found = typing.get_type_hints(holder, global_names, local_names, include_extras=True)
    except NameError as error:
        raise ConfigurationError(
            f"the type of {what} cannot be found ({error}): define or import it before the "
            "function, and not only under TYPE_CHECKING"
        ) from None
    return found["value"]


def json_codec(what: str, hint: Any) -> Codec[Any]:
    if hint is inspect.Signature.empty:
        return UndeclaredCodec(what.removeprefix("the "))
    advice = "use a type that pydantic validates, or an id in the place of the object"
    try:
        if _ONLY_IN_ONE_PROCESS.isdisjoint(_classes_in(hint)):
            return Codec(hint, as_json=True, label=what.removeprefix("the "))
    except ConfigurationError as error:
        if getattr(error.__cause__, "code", None) == "typed-dict-version":
            advice = "before Python 3.12, import TypedDict from typing_extensions"
    if getattr(hint, "__name__", None) == "Lease":
        advice = "call current_lease() instead"
    raise ConfigurationError(f"{what} cannot travel as JSON, being a {hint!r}: {advice}")


def _classes_in(annotation: Any) -> Iterator[Any]:
    """The classes that an annotation names, at any depth."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        yield from _classes_in(arguments[0])
    elif origin not in (None, typing.Literal) and arguments:
        yield origin
        for argument in arguments:
            yield from _classes_in(argument)
    elif isinstance(annotation, type):
        yield annotation
