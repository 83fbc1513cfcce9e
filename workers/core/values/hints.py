"""Notes what a value's JSON loses. docs/internals/redis-layout.md has the format."""

import json
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import to_json
from typing_extensions import TypedDict

from workers.core.values.carried import OTHER_SEQUENCES, PATTERN_FLAGS, TIMES, carried_as, zone_of
from workers.core.values.parts import SCALARS, SETS, fields_set_of, is_equal, is_plain, parts_of
from workers.core.values.places import Place, Record

# The messages of a queue mostly have the same few short hints.
_LONGEST_CACHED = 512


class Hint(TypedDict, total=False):
    """It has the shape of the value, and leaves out the parts that lose nothing."""

    type: str
    zone: str
    fold: bool
    flags: int
    positional: int  # only of a call
    set: frozenset[str]
    unset: frozenset[str]
    parts: dict[str, "Hint"]
    each: "Hint"  # for all parts alike
    keys: "Hint"  # its `parts` or `each` are those of a dict's keys


_ADAPTER = TypeAdapter(Hint)


def hint_for(
    value: Any, place: Place, names_all: bool = False, is_in_set: bool = False
) -> dict[str, Any]:
    """A record's fields are named if some are optional, or always with `names_all`."""
    kind = type(value)
    if kind in SCALARS:
        return {}
    if record := place.record(kind):
        is_named = names_all or record.has_optional_fields
        hint = _fields_given(value, record) if is_named else {}
        # Most models hold only scalars. A dataclass may have slots, or fields that are not stored.
        is_flat = fields_set_of(value) is not None and not value.__pydantic_extra__
        if is_flat and SCALARS.issuperset(map(type, value.__dict__.values())):
            return hint
    elif not place.may_drop_keys and is_plain(value):
        return {}
    elif isinstance(value, Mapping):
        hint = _for_keys(value, place, names_all)
    else:
        hint = _for_type(value, place, is_in_set)
    is_in_set = is_in_set or kind in SETS
    parts = parts_of(value, place)
    return hint | _gathered(
        {p.step: hint_for(p.value, p.place, names_all, is_in_set) for p in parts}
    )


def write(hint: Mapping[str, Any]) -> bytes:
    try:
        return to_json(hint) if hint else b""
    except ValueError:  # they nest twice as deep as their value, which is too deep for pydantic
        return json.dumps(hint, separators=(",", ":")).encode()


def read(text: bytes) -> Hint:
    """Anyone may have written them, and those that are malformed count as none."""
    return _read_short(text) if len(text) <= _LONGEST_CACHED else _read(text)


def _for_type(value: Any, place: Place, is_in_set: bool) -> dict[str, Any]:
    hint: dict[str, Any] = {}
    name = carried_as(value) if place.is_open else None
    if name and name != "int" and (name != "tuple" or is_in_set):
        hint["type"] = name
    elif place.takes_any_sequence and type(value) in OTHER_SEQUENCES.values():
        hint["type"] = type(value).__name__
    if isinstance(value, re.Pattern) and (flags := value.flags & PATTERN_FLAGS):
        hint["flags"] = flags
    if isinstance(value, TIMES):
        if zone := zone_of(value):
            hint["zone"] = zone
        if value.fold:
            hint["fold"] = True
    return hint


def _for_keys(value: Mapping[Any, Any], place: Place, names_all: bool) -> dict[str, Any]:
    hint, typed = dict[str, Any](), place.typed_dict
    if typed and not typed.refuses_extras and (names_all or typed.has_optional_fields):
        hint["set"] = [field.wire for name, field in typed.fields.items() if name in value]
    if all(type(key) is str for key in value):
        return hint

    def for_key(key: object) -> dict[str, Any]:
        may_be_text = place.keys.is_open or place.keys.declares(str)
        return {"type": "int"} if type(key) is int and may_be_text else hint_for(key, place.keys)

    keys = _gathered({part.step: for_key(part.key) for part in parts_of(value, place)})
    return hint | {"keys": keys} if keys else hint


def _fields_given(value: Any, record: Record) -> dict[str, Any]:
    """One that differs from its default counts as given, though a model may have it as unset.

    That is so once a list is filled in place. A dataclass has nothing else to go by.
    """
    given, unset, fields_set = list[str](), list[str](), fields_set_of(value)
    for name, field in record.fields.items():
        if fields_set is not None:
            if name in fields_set:
                given.append(field.wire)
                continue
            unset.append(field.wire)
        found = getattr(value, name, None)
        if not (found is field.blank or is_equal(found, field.blank)):
            given.append(field.wire)
    hint = {"set": given} if given and not record.is_root else {}  # a root is no key of the JSON
    return hint | {"unset": unset} if unset else hint


def _gathered(hints: Mapping[str, dict[str, Any]]) -> dict[str, Any]:
    needed = {step: hint for step, hint in hints.items() if hint}
    if len(needed) == len(hints) > 2:
        first, *others = needed.values()
        if all(other == first for other in others):
            return {"each": first}
    return {"parts": needed} if needed else {}


def _read(text: bytes) -> Hint:
    try:
        return _ADAPTER.validate_python(json.loads(text))
    except (ValueError, RecursionError):
        return {}


_read_short = lru_cache(256)(_read)
