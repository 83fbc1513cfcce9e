"""Reads the members of an Enum or a Literal that pydantic writes and cannot read from JSON.

Those are a plain Enum's member in a Literal, one whose value is a Decimal or a tuple, and a
Literal's number as a key.
"""

from typing import Any

from pydantic import ValidationError
from pydantic_core import from_json, to_jsonable_python

from workers.core.values.parts import as_json_key
from workers.core.values.places import Place

_ERRORS = ("enum", "literal_error", "union_tag_invalid")


def reread(data: bytes, error: ValidationError, place: Place) -> Any:
    """The parsed JSON with members in the place of theirs, or None if that cannot mend `error`."""
    if not any(each["type"] in _ERRORS for each in error.errors(include_input=False)):
        return None
    plain = from_json(data)
    return None if (found := _with_members(plain, place)) == plain else found


def _with_members(plain: Any, place: Place) -> Any:
    place = place.past_root_model
    for member in place.choices:
        written = to_jsonable_python(member, serialize_unknown=True)
        if type(written) is type(plain) and written == plain:
            return member
    if isinstance(plain, list):
        return [_with_members(item, place.item(at)) for at, item in enumerate(plain)]
    if isinstance(plain, dict):
        keys = {as_json_key(each): each for each in place.keys.choices}
        return {keys.get(k, k): _with_members(item, place.under(k)) for k, item in plain.items()}
    return plain
