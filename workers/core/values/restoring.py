"""Gives a validated value back what its JSON lost.

Hints may come from anyone, or from a release with other types. So one that does not fit is passed
over, and none changes the type of what is declared.
"""

import re
from collections.abc import MutableMapping
from contextlib import suppress
from typing import Any

from workers.core.values.carried import CARRIED, OTHER_SEQUENCES, PATTERN_FLAGS, TIMES, in_zone
from workers.core.values.hints import Hint
from workers.core.values.parts import SEQUENCES, SETS, Part, fields_set_of, in_order, parts_of
from workers.core.values.places import OPEN, Place, Record

# From text that is not of the hinted type, a time out of range, or a member that has no hash.
_MISFITS = (ValueError, TypeError, ArithmeticError)
_NONE: frozenset[str] = frozenset()


def restore(value: Any, hint: Hint, place: Place, dropped: list[str], path: str = "") -> Any:
    """Changes it in place where it can. `dropped` gets a field that was sent and is unknown."""
    carried = CARRIED.get(hint["type"]) if "type" in hint and place.is_open else None
    if carried and type(value) is not carried.written_as:
        carried = None
    if "parts" in hint or "each" in hint:
        if carried and carried.kind in SETS and "parts" in hint:
            value = in_order(value)
        value = _restore_parts(value, hint, place, dropped, path)
    if "keys" in hint and isinstance(value, MutableMapping):
        _restore_keys(value, hint["keys"], place)
    if ("set" in hint or "unset" in hint) and (record := _record_of(value, place)):
        _restore_fields(value, hint, record, dropped, path)
    if carried:
        with suppress(*_MISFITS):
            value = carried.read(value)
    elif place.takes_any_sequence and type(value) is list and hint.get("type") in OTHER_SEQUENCES:
        value = OTHER_SEQUENCES[hint["type"]](value)
    if "flags" in hint and isinstance(value, re.Pattern):
        with suppress(re.error, *_MISFITS):
            value = re.compile(value.pattern, hint["flags"] & PATTERN_FLAGS)
    if ("zone" in hint or "fold" in hint) and isinstance(value, TIMES):
        value = _in_its_zone(value, hint)
    return value


def _restore_parts(value: Any, hint: Hint, place: Place, dropped: list[str], path: str) -> Any:
    record, changed = _record_of(value, place), {}
    for part in parts_of(value, place):
        if not (inner := _hint_of(part, hint)):
            continue
        # A default did not come from the JSON, and other messages may share it.
        if record and (field := record.fields.get(part.key)) and part.value is field.default:
            continue
        new = restore(part.value, inner, part.place, dropped, path + part.label)
        if new is not part.value:
            changed[part.key] = new
    return _with_parts(value, changed, place) if changed else value


def _record_of(value: Any, place: Place) -> Record | None:
    if type(value) is dict:
        return None if place.takes_any_key else place.typed_dict
    return place.record(type(value))


def _hint_of(part: Part, hint: Hint) -> Hint | None:
    return hint["parts"].get(part.step) if "parts" in hint else hint.get("each")


def _with_parts(value: Any, changed: dict[Any, Any], place: Place) -> Any:
    if record := place.record(type(value)):
        for name, new in changed.items():
            if name in record.fields:
                object.__setattr__(value, name, new)  # it may be frozen, or validate assignments
            else:
                value.__pydantic_extra__[name] = new
    elif isinstance(value, tuple | set | frozenset):
        items = value if isinstance(value, tuple) else in_order(value)
        make = getattr(value, "_make", type(value))  # a named tuple has the former
        with suppress(*_MISFITS):
            return make([changed.get(at, item) for at, item in enumerate(items)])
    elif isinstance(value, (MutableMapping, *SEQUENCES)):
        for key, new in changed.items():
            value[key] = new  # type: ignore[index]
    return value


def _restore_keys(value: MutableMapping[Any, Any], hint: Hint, place: Place) -> None:
    with suppress(*_MISFITS):
        items = {
            _restored_key(part.key, _hint_of(part, hint) or {}, place.keys): part.value
            for part in parts_of(value, place)
        }
        if len(items) == len(value):
            value.clear()
            value.update(items)


def _restored_key(key: Any, hint: Hint, place: Place) -> Any:
    is_int = hint.get("type") == "int" and place.takes_any_int  # as for `int | str`
    return restore(key, hint, OPEN if is_int else place, [])


def _restore_fields(value: Any, hint: Hint, record: Record, dropped: list[str], path: str) -> None:
    given, unset = hint.get("set", _NONE), hint.get("unset", _NONE)
    if not record.has_rule_for_extras and (unknown := given.difference(record.by_alias)):
        dropped.append(f"{path}.{min(unknown)}")
    if (fields_set := fields_set_of(value)) is not None:
        for name, field in record.fields.items():
            if field.wire in unset:
                fields_set.discard(name)
            elif field.wire in given:
                fields_set.add(name)


def _in_its_zone(moment: Any, hint: Hint) -> Any:
    with suppress(*_MISFITS):
        if hint.get("fold"):
            moment = moment.replace(fold=1)
        if "zone" in hint:
            moment = in_zone(moment, hint["zone"])
    return moment
