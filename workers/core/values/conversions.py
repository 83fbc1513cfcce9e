"""Refuses what validation itself would lose, as it turns a value into its declared type.

Reading "5" as 5, or a dict as a model, loses nothing. Nor does what the app's own validators do.
"""

import math
from collections.abc import Collection, Mapping
from datetime import date, datetime
from numbers import Number
from typing import Any

from workers.core.values.parts import HIDDEN_KEY, SEQUENCES, SETS, is_equal, is_plain, subject
from workers.core.values.places import Place, Record
from workers.core.values.round_trip import items_lost, refuse_a_subclass


def check(given: Any, valid: Any, place: Place, path: str = "") -> None:
    if given is valid or (is_plain(given) and is_equal(given, valid)):
        return
    if isinstance(given, Mapping):
        _check_mapping(given, valid, place, path)
    elif isinstance(valid, Number):
        _check_number(given, valid, path)
    elif isinstance(given, Collection) and isinstance(valid, SETS):
        numbers = {_roughly(member): member for member in valid}
        for member in given:
            _check_number(member, numbers.get(_roughly(member)), path + HIDDEN_KEY)
    elif isinstance(given, Collection) and isinstance(valid, SEQUENCES):
        for at, (item, other) in enumerate(zip(given, valid, strict=False)):
            check(item, other, place.item(at), f"{path}[{at}]")
    elif isinstance(given, datetime) and given.tzinfo and type(valid) is date:
        if not place.is_reshaped:
            raise ValueError(
                f"{subject(path)} is a datetime and would arrive as a date, without its time "
                "zone: send its .date(), or declare a datetime"
            )
    else:
        refuse_a_subclass(given, valid, path)


def _check_mapping(given: Mapping[Any, Any], valid: Any, place: Place, path: str) -> None:
    if record := place.record(type(valid)):
        if place.takes_any_key and not place.has_validators:
            raise ValueError(
                f"{subject(path)} is a dict, which its type allows, and would arrive as the "
                f"{type(valid).__name__} that it looks like: send that, declare only one of the "
                "types, or give the model a required Literal field"
            )
        if record.is_root:
            return check(given, valid.root, record.fields["root"].place, path)
        fields = {name: getattr(valid, name, None) for name in record.fields}
        return _check_fields(given, fields, record, path)
    if not isinstance(valid, Mapping):
        return None
    if place.typed_dict and not place.takes_any_key:
        return _check_fields(given, valid, place.typed_dict, path)
    if len(valid) < len(given) and not place.has_validators:
        raise items_lost(path)
    for (key, item), (other_key, other) in zip(given.items(), valid.items(), strict=False):
        check(key, other_key, place.keys, path + HIDDEN_KEY)
        check(item, other, place.values, path + HIDDEN_KEY)
    return None


def _check_fields(
    given: Mapping[Any, Any], valid: Mapping[str, Any], record: Record, path: str
) -> None:
    for key, item in given.items():
        if field := record.by_alias.get(key):
            if key in (field.name, field.wire):  # and not the start of a path to it
                check(item, valid.get(field.name), field.place, f"{path}.{field.name}")
        elif not (key in valid or record.has_rule_for_extras or record.is_reshaped):
            raise ValueError(
                f"{subject(path)} has a key that its type does not declare, and would arrive "
                'without it: leave it out, declare it, or give the type extra="ignore"'
            )


def _check_number(given: Any, valid: Any, path: str) -> None:
    rough = _roughly(given)
    if rough is None or rough != _roughly(valid):  # then a validator has meant to change it
        return
    # NumPy's numbers are rounded even as they are compared, and Python's are not.
    if (given.item() if hasattr(given, "item") else given) != valid:
        raise ValueError(
            f"{subject(path)} would not stay the same number on its way from "
            f"{type(given).__name__} to {type(valid).__name__}: convert it before you send it"
        )


def _roughly(number: Any) -> float | None:
    try:
        rough = float(number) if hasattr(number, "__float__") else math.nan
    except (ValueError, TypeError, OverflowError):
        return None
    return rough if math.isfinite(rough) else None
