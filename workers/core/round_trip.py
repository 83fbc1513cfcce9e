"""Compares a message with what a worker would read back from its JSON."""

import dataclasses
import logging
import typing
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Any, cast

from pydantic import BaseModel
from pydantic_core import to_jsonable_python
from typing_extensions import is_typeddict

from workers.core.errors import InvalidMessageError

log = logging.getLogger(__name__)

_SEQUENCES = (list, tuple, deque)
_UNTYPED = (Any, object, dict, list, tuple, set, frozenset, deque)
# Equal values of these types are the same in every way.
_SCALARS = frozenset({int, float, bool, str, type(None)})
_warned: set[type] = set()


def is_plainly_same(sent: object, arrived: object) -> bool:
    """A quick answer for a scalar, or a model of scalars. If it is no, they may still be."""
    if type(sent) is not type(arrived):
        return False
    if type(sent) in _SCALARS:
        return sent == arrived
    if getattr(sent, "__pydantic_extra__", True):  # it is no model, or has undeclared fields
        return False
    fields = sent.__dict__
    return _SCALARS.issuperset(map(type, fields.values())) and fields == arrived.__dict__


def is_equal(one: object, other: object) -> bool:
    try:
        return type(one) is type(other) and bool(one == other)
    except Exception:  # arrays compare to arrays
        return False


def check(sent: Any, arrived: Any, annotation: Any, path: str = "") -> None:
    """Refuse a declared value that would arrive changed. Warn of what JSON ordinarily loses."""
    kind: type = type(arrived)
    if type(sent) is not kind:
        _check_change_of_type(sent, arrived, annotation, path)
        if not (isinstance(sent, kind) and _fields_of(kind)):
            return
    if fields := _fields_of(kind):
        for name, declared in fields.items():
            value, found = getattr(sent, name, None), getattr(arrived, name, None)
            check(value, found, declared, f"{path}.{name}")
    elif isinstance(sent, Mapping):
        if len(sent) < len(arrived):
            raise _changed(path)
        if len(sent) > len(arrived):
            raise InvalidMessageError(
                f"{_subject(path)} would lose items, as it does if two keys are the same in JSON, "
                'such as 1 and "1": use keys of one type'
            )
        # JSON keeps the order, but may turn the keys into text.
        for (name, value), other in zip(sent.items(), arrived.items(), strict=True):
            declared = _typed_dict_fields(annotation).get(name)
            # A dict's keys are data, which an error must not quote.
            where = f"{path}.{name}" if declared else f"{path}[...]"
            if name not in arrived:
                check(name, other[0], annotation, where)
            found = arrived[name] if name in arrived else other[1]
            check(value, found, declared or annotation, where)
    elif isinstance(sent, _SEQUENCES) and len(sent) == len(arrived):
        for index, pair in enumerate(zip(sent, arrived, strict=True)):
            check(pair[0], pair[1], annotation, f"{path}[{index}]")
    elif not _is_same_value(sent, arrived):
        raise _changed(path)


def _check_change_of_type(sent: Any, arrived: Any, annotation: Any, path: str) -> None:
    declared = set(classes_in(annotation))
    kind, other = type(sent), type(arrived)
    if sent is None or arrived is None:
        raise _changed(path)
    if kind in declared and Any not in declared and not _is_same_number(sent, arrived):
        if other not in declared:
            raise _changed(path)
        raise InvalidMessageError(
            f"{_subject(path)} is a {kind.__name__} and would arrive as a {other.__name__}, since "
            "their JSON looks alike: declare only one of the types, or if they are models, "
            "give each a Literal field of its own"
        )
    if not (Any in declared or isinstance(sent, other) or _is_same_value(sent, arrived)):
        raise _changed(path)
    if kind not in _warned and not _is_same_number(sent, arrived):
        _warned.add(kind)
        log.warning(
            "%s has the type %s and will arrive as %s: declare it with its type to keep it",
            *(_subject(path), kind.__name__, other.__name__),
        )


def _is_same_number(sent: object, arrived: object) -> bool:
    return {type(sent), type(arrived)} == {int, float} and sent == arrived


def _is_same_value(sent: Any, arrived: Any) -> bool:
    """Some values, such as times in an hour that the clocks repeat, are unequal to their copies."""
    with suppress(Exception):
        if sent == arrived:
            return True
    try:
        plain, other = (to_jsonable_python(each, fallback=vars) for each in (sent, arrived))
    except Exception:  # an object that we cannot look into, and that its own serializer wrote
        return True
    if isinstance(sent, set | frozenset):
        return sorted(map(repr, plain)) == sorted(map(repr, other))
    return bool(plain == other)


def _changed(path: str) -> InvalidMessageError:
    return InvalidMessageError(
        f"{_subject(path)} would arrive with another value than was sent. It must be read as it "
        "is written: use alias= rather than serialization_alias=, do not exclude it, and make its "
        "validators give the same result when they run on their own output"
    )


def _subject(path: str) -> str:
    return f"the field {path.removeprefix('.')}" if path else "the message"


@cache
def _fields_of(kind: Any) -> Mapping[str, Any]:
    if issubclass(kind, BaseModel):
        return {name: field.annotation for name, field in kind.model_fields.items()}
    names = getattr(kind, "_fields", ())  # those of a named tuple
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
    hints = _hints(cast(Any, kind)) if names else {}
    return {name: hints.get(name, Any) for name in names}


@cache
def _hints(kind: Any) -> Mapping[str, Any]:
    try:
        return typing.get_type_hints(kind)
    except NameError:  # it names a class that is local to a function
        return {}


def _typed_dict_fields(annotation: Any) -> Mapping[str, Any]:
    kinds = filter(is_typeddict, classes_in(annotation))
    return {name: hint for kind in kinds for name, hint in _hints(kind).items()}


def classes_in(annotation: Any) -> Iterator[Any]:
    """The classes that an annotation names, at any depth. `Any` stands for untyped contents."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        yield from classes_in(arguments[0])
    elif origin not in (None, typing.Literal) and arguments:
        yield origin
        for argument in arguments:
            yield from classes_in(argument)
    elif isinstance(annotation, type) and annotation not in _UNTYPED:
        yield annotation
    elif annotation is not ...:
        yield Any
