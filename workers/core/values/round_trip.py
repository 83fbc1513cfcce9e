"""Compares a value with what a worker would read back, and refuses it if the two differ."""

import copy
import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from typing import Any
from uuid import UUID

from pydantic import BaseModel, Secret, SecretBytes, SecretStr
from pydantic_core import to_json, to_jsonable_python

from workers.core.values.carried import is_foreign, zone_of
from workers.core.values.numpy_numbers import is_numpy
from workers.core.values.parts import (
    ONLY_TEXT,
    SCALARS,
    SEQUENCES,
    SETS,
    Part,
    fields_set_of,
    is_equal,
    is_plain,
    parts_of,
    subject,
)
from workers.core.values.places import Place, Record

_CONTAINERS: tuple[Any, ...] = (Mapping, SEQUENCES, SETS)
_WHOLE = SCALARS | {bytes, date, timedelta, UUID}
_UNSET = object()
_ALIASES = "use alias= rather than validation_alias= or serialization_alias=, do not exclude it"
_VALIDATORS = "make its validators give the same result when they run on their own output"


def check(sent: Any, read_back: Callable[[], Any], place: Place) -> None:
    arrived = read_back()
    if private := _compare(sent, arrived, place, ""):
        # What each instance makes anew for itself, such as a lock, is no part of the value.
        for path in private - _compare(read_back(), arrived, place, ""):
            raise ValueError(
                f"{subject(path)} is private, and would be reset: make it a field, or send a copy "
                "that does not have it"
            )


def refuse_unwritable(value: Any, place: Place, path: str = "") -> None:
    """Name the part for which writing the JSON has failed, if it fails on its own too."""
    for part in parts_of(value, place):
        if not is_plain(part.value):
            refuse_unwritable(part.value, part.place, path + part.label)
    if place.is_open and is_numpy(value) and not isinstance(value, float):
        raise _numpy(value, path)
    if place.is_open or isinstance(value, bytes):
        try:
            to_json(value)
        except (ValueError, TypeError):
            what = "bytes that are not UTF-8" if isinstance(value, bytes) else _a(type(value))
            raise ValueError(
                f"{subject(path)} is {what}, which JSON cannot hold: send text, or an id"
            ) from None


def unreadable(sent: Any, place: Place, problems: str, first_kind: str) -> ValueError:
    """For a valid value whose JSON fails validation, so that `problems` alone would mislead."""
    is_missing = first_kind == "missing"
    if not is_missing and (found := next(_not_finite_in(sent, place, ""), None)):
        return found
    fix = _ALIASES if is_missing else f"have its serializer write what it reads, and {_VALIDATORS}"
    return ValueError(
        f"a worker could not read its JSON ({problems}). A field must be read as it is written: "
        f"{fix}"
    )


def refuse_a_subclass(sent: Any, arrived: Any, path: str) -> None:
    is_record = isinstance(sent, BaseModel) or dataclasses.is_dataclass(sent)
    if is_record and isinstance(sent, type(arrived)) and not _is_same_type(sent, arrived):
        raise ValueError(
            f"{subject(path)} is {_a(type(sent))} and would arrive as {_a(type(arrived))}, without "
            "what the subclass adds: declare the subclass, or send the base class"
        )


def items_lost(path: str) -> ValueError:
    return ValueError(
        f"{subject(path)} would lose items, as it does if two keys are the same in JSON, "
        'such as 1 and "1": use keys of one type'
    )


def _compare(sent: Any, arrived: Any, place: Place, path: str) -> set[str]:
    """Raises for all differences but those of private attributes, whose paths it returns."""
    if _is_plainly_same(sent, arrived):
        return set()
    _refuse_what_json_blanks(sent, arrived, path)
    if not _is_same_type(sent, arrived):
        _check_change_of_type(sent, arrived, place, path)
    record = place.record(type(sent))
    if not (record or isinstance(sent, _CONTAINERS)):
        _compare_whole(sent, arrived, path)
        return set()

    private = set()
    for part, other in _paired_parts(sent, arrived, place, path):
        if isinstance(sent, Mapping):
            _compare(part.key, other.key, place.keys, f"{path}[a key]")
        elif record and _is_a_loose_default(part, other.value, record):
            continue
        private |= _compare(part.value, other.value, part.place, path + part.label)
    if isinstance(sent, BaseModel):
        for name in (sent.model_fields_set ^ arrived.model_fields_set) & sent.__dict__.keys():
            raise _changed(f"{path}.{name}")
        mine, theirs = sent.__pydantic_private__ or {}, arrived.__pydantic_private__ or {}
        private |= {f"{path}.{n}" for n in mine if not is_equal(mine[n], theirs.get(n, _UNSET))}
    return private


def _paired_parts(sent: Any, arrived: Any, place: Place, path: str) -> Iterator[tuple[Part, Part]]:
    parts, arrivals = list(parts_of(sent, place)), list(parts_of(arrived, place))
    if len(parts) > len(arrivals) and isinstance(sent, Mapping):
        raise items_lost(path)
    # A field that is not read by the name that it is written under also arrives as an extra.
    others = {each.step: each for each in reversed(arrivals)}
    for part in parts:
        if part.step not in others:
            raise _changed(path + part.label)
        yield part, others[part.step]
    if len(parts) != len(arrivals):
        raise _changed(path)


def _is_plainly_same(sent: Any, arrived: Any) -> bool:
    """A quick answer for the commonest types. If it is no, they may still be."""
    kind = type(sent)
    if kind is not type(arrived):
        return False
    if kind in _WHOLE:
        return bool(sent == arrived)
    if kind is datetime:
        return sent.tzinfo in (None, UTC) and sent.fold == arrived.fold and bool(sent == arrived)
    if (fields_set := fields_set_of(sent)) is not None:
        is_bare = not (sent.__pydantic_extra__ or sent.__pydantic_private__)
        if not (is_bare and fields_set == arrived.__pydantic_fields_set__):
            return False
        sent, arrived = sent.__dict__, arrived.__dict__
    elif kind is dict and not ONLY_TEXT.issuperset(map(type, sent)):
        return False
    if type(sent) is dict:
        if [*sent] != [*arrived]:
            return False
        sent, arrived = [*sent.values()], [*arrived.values()]
    elif kind is not list or len(sent) != len(arrived):
        return False
    if _WHOLE.issuperset(kinds := [*map(type, sent)]):
        return kinds == [*map(type, arrived)] and bool(sent == arrived)
    return all(map(_is_plainly_same, sent, arrived))


def _is_a_loose_default(part: Part, arrived: Any, record: Record) -> bool:
    """As in `path: Path = "out"`. Nobody has sent it, and it arrives as the type that it means."""
    field = record.fields.get(part.key)
    is_default = field is not None and part.value is field.default and type(part.value) is str
    is_parsed = part.place.has_validators or not part.place.declares(str)
    return is_default and is_parsed and not isinstance(arrived, str)


def _is_same_type(sent: Any, arrived: Any) -> bool:
    """`Box[int]` counts as `Box`, and freezegun passes its datetimes off as the real ones."""
    kind, other = _without_parameters(type(sent)), _without_parameters(type(arrived))
    return kind is other or (isinstance(sent, other) and isinstance(arrived, kind))


def _without_parameters(kind: type) -> type:
    return getattr(kind, "__pydantic_generic_metadata__", {}).get("origin") or kind


def _refuse_what_json_blanks(sent: Any, arrived: Any, path: str) -> None:
    """pydantic writes these as null and as asterisks, which may well read back without error."""
    if isinstance(sent, float) and not math.isfinite(sent) and not is_equal(sent, arrived):
        raise _not_finite(sent, path)
    if isinstance(sent, Secret | SecretStr | SecretBytes) and not is_equal(sent, arrived):
        raise ValueError(
            f"{subject(path)} is a secret, and would be stored as asterisks: send a reference to "
            "the secret, or give the field a serializer that reveals it"
        )


def _not_finite_in(value: Any, place: Place, path: str) -> Iterator[ValueError]:
    if isinstance(value, float) and not math.isfinite(value):
        yield _not_finite(value, path)
    for part in parts_of(value, place):
        yield from _not_finite_in(part.value, part.place, path + part.label)


def _check_change_of_type(sent: Any, arrived: Any, place: Place, path: str) -> None:
    """Only an equal value may turn into the type that is declared for it, or a tuple to a list."""
    kind, other = type(sent), type(arrived)
    change = f"{subject(path)} is {_a(kind)} and would arrive as {_a(other)}"
    refuse_a_subclass(sent, arrived, path)
    is_container = any(isinstance(sent, k) and isinstance(arrived, k) for k in _CONTAINERS)
    is_alike = is_container or is_equal(sent, arrived)
    # Not every member of a union can be told from its schema: a Path's is that of text.
    is_member = place.declares(kind) or (place.is_union and not is_alike)
    if is_member and place.declares(other) and {kind, other} != {int, float}:
        raise ValueError(
            f"{change}, since their JSON looks alike: declare only one of the types, or if they "
            "are models, give each a Literal field of its own"
        )
    if kind is tuple and other is list:
        return
    if place.is_open and is_numpy(sent):
        if isinstance(sent, float):  # a float64 is one, as most means and sums are
            return
        raise _numpy(sent, path)
    if place.is_open:
        raise ValueError(f"{change}: declare its type, or convert it before you send it")
    if not is_alike:
        raise _changed(path)


def _compare_whole(sent: Any, arrived: Any, path: str) -> None:
    if isinstance(sent, datetime | time):
        if is_foreign(sent.tzinfo) and sent.tzinfo != arrived.tzinfo:
            raise ValueError(
                f"{subject(path)} would lose its time zone: give it a zoneinfo.ZoneInfo with a "
                "name such as 'Europe/Rome', or a fixed offset"
            )
        if zone_of(sent) not in (None, zone_of(arrived)) or sent.fold != arrived.fold:
            raise _changed(path)
    if not (is_equal(sent, arrived) or _looks_the_same(sent, arrived)):
        raise _changed(path)


def _looks_the_same(sent: Any, arrived: Any) -> bool:
    """For what is unequal to its own copy, as an array is, or an object without `__eq__`."""
    if isinstance(sent, datetime | time):  # in an hour that the clocks repeat
        return bool(sent.isoformat() == arrived.isoformat())
    with suppress(Exception):  # not everything can be copied
        if is_equal(arrived, copy.deepcopy(arrived)):
            return False
    try:
        plain, other = (to_jsonable_python(each, fallback=vars) for each in (sent, arrived))
    except Exception:  # an object that we cannot look into, and that its own serializer wrote
        return True
    return bool(plain == other)


def _changed(path: str) -> ValueError:
    return ValueError(
        f"{subject(path)} would arrive with another value than was sent. It must be read as it "
        f"is written: {_ALIASES}, and {_VALIDATORS}"
    )


def _not_finite(number: float, path: str) -> ValueError:
    return ValueError(f"JSON cannot hold {number} in {subject(path)}: send None, or text")


def _numpy(value: Any, path: str) -> ValueError:
    return ValueError(
        f"{subject(path)} is a numpy.{type(value).__name__}, and no type is declared for it: "
        f"send its {'.tolist()' if value.ndim else '.item()'}, or declare its type"
    )


def _a(kind: type) -> str:
    return f"{'an' if kind.__name__[0].lower() in 'aeio' else 'a'} {kind.__name__}"
