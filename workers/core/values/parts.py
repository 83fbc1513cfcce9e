"""Takes a value apart in the same way for the sender and for the worker."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_jsonable_python

from workers.core.values.places import Place

SEQUENCES = (list, tuple, deque)
SETS = (set, frozenset)
# Equal values of one of these types are the same in every way.
SCALARS = frozenset({int, float, bool, str, type(None)})
# A dict's keys are data, which an error must not quote.
HIDDEN_KEY = "[...]"
ONLY_TEXT = frozenset({str})


@dataclass(slots=True)
class Part:
    key: Any  # its attribute's name, its key or its position
    step: str  # what hints call it
    label: str  # what errors call it
    value: Any
    place: Place


def is_plain(value: Any) -> bool:
    """Whether it is made only of JSON's own types. Most values are, and need no closer look."""
    kind = type(value)
    if kind is dict:
        if not ONLY_TEXT.issuperset(map(type, value)):
            return False
        value = value.values()
    elif kind is not list:
        return kind in SCALARS
    return SCALARS.issuperset(map(type, value)) or all(map(is_plain, value))


def is_equal(one: object, other: object) -> bool:
    try:
        return bool(one == other)
    except Exception:  # arrays compare to arrays
        return False


def parts_of(value: Any, place: Place) -> Iterator[Part]:
    if record := place.record(type(value)):
        for name, field in record.fields.items():
            yield Part(name, field.wire, field.label, getattr(value, name, None), field.place)
        for name, extra in (getattr(value, "__pydantic_extra__", None) or {}).items():
            yield Part(name, name, HIDDEN_KEY, extra, record.extras)
    elif isinstance(value, SEQUENCES):
        for at, item in enumerate(value):
            yield Part(at, str(at), f"[{at}]", item, place.item(at))
    elif isinstance(value, SETS):
        for at, item in enumerate(in_order(value)):
            yield Part(at, str(at), HIDDEN_KEY, item, place.item(0))
    elif isinstance(value, Mapping):
        typed = place.typed_dict
        fields = typed.fields if typed else {}
        others = typed.extras if typed and not place.takes_any_key else place.values
        for key, item in value.items():
            if declared := fields.get(key):
                yield Part(key, declared.wire, declared.label, item, declared.place)
            else:
                yield Part(key, as_json_key(key), HIDDEN_KEY, item, others)


def fields_set_of(value: Any) -> set[str] | None:
    """None unless it is a model. This is several times quicker than `isinstance`."""
    return getattr(value, "__pydantic_fields_set__", None)


def in_order(members: Iterable[Any]) -> list[Any]:
    """A set's members by their JSON, since each process has them in an order of its own."""

    def unordered(plain: Any) -> str:
        if isinstance(plain, dict):
            return repr([(name, unordered(item)) for name, item in plain.items()])
        return repr(sorted(map(unordered, plain)) if isinstance(plain, list) else plain)

    def rank(member: Any) -> tuple[str, str]:
        with suppress(ValueError, TypeError):
            plain = to_jsonable_python(member, fallback=vars)
            return unordered(plain), repr(plain)
        return "", ""

    return sorted(members, key=rank)


def subject(path: str) -> str:
    return f"the field {path.removeprefix('.')}" if path else "the value"


def as_json_key(key: Any) -> str:
    if type(key) in (str, int):
        return str(key)
    with suppress(ValueError, TypeError):
        (text,) = to_jsonable_python({key: None})
        return str(text)
    return str(key)
