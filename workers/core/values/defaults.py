"""Finds the defaults that can be left out of a value's JSON, for a worker to fill in again."""

from typing import Any

from workers.core.values.parts import SETS, Part, fields_set_of, is_plain, parts_of
from workers.core.values.places import Place


def untouched_in(value: Any, place: Place) -> dict[Any, Any]:
    """In the form of pydantic's `exclude`, which does not reach into a set."""
    if is_plain(value) or isinstance(value, SETS):
        return {}
    record, found = place.record(type(value)), dict[Any, Any]()
    for part in parts_of(value, place):
        if record and record.is_root:
            return untouched_in(part.value, part.place)
        field = record.fields.get(part.key) if record else None
        is_unset = part.key not in (fields_set_of(value) or ())
        if field and is_unset and part.value is field.default and not _is_a_tag(part):
            found[part.key] = True
        elif inner := untouched_in(part.value, part.place):
            found[part.key] = inner
    return found


def _is_a_tag(part: Part) -> bool:
    """Without it, a worker could take the value for another member of a union."""
    return part.place.is_literal and part.value is not None
