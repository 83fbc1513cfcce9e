"""The types that travel where none is declared, and the zones of times."""

import re
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cache
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo, available_timezones

from pydantic_core import SchemaValidator, core_schema, to_jsonable_python

from workers.core.values.parts import SETS, is_plain

TIMES = (datetime, time)
# What a `Sequence` may be, other than a list.
OTHER_SEQUENCES: Mapping[str, type] = {"tuple": tuple, "deque": deque}
PATTERN_FLAGS = int(re.IGNORECASE | re.MULTILINE | re.DOTALL | re.VERBOSE | re.ASCII)


class Carried(NamedTuple):
    kind: type
    written_as: type
    read: Callable[[Any], Any]


# A hint's `type` is only ever looked up here. A subclass comes before its base.
CARRIED: Mapping[str, Carried] = {
    "datetime": Carried(datetime, str, datetime.fromisoformat),
    "date": Carried(date, str, date.fromisoformat),
    "time": Carried(time, str, time.fromisoformat),
    "timedelta": Carried(
        timedelta, str, SchemaValidator(core_schema.timedelta_schema()).validate_python
    ),
    "uuid": Carried(UUID, str, UUID),
    "decimal": Carried(Decimal, str, Decimal),
    "bytes": Carried(bytes, str, str.encode),
    "set": Carried(set, list, set),
    "frozenset": Carried(frozenset, list, frozenset),
    "tuple": Carried(tuple, list, tuple),  # only in a set, which cannot hold a list
    "int": Carried(int, str, int),  # only as a key
}


def carried_as(value: object) -> str | None:
    return next((name for name, each in CARRIED.items() if isinstance(value, each.kind)), None)


def simplified(value: Any) -> Any:
    """With plain JSON in the place of whatever is not carried, such as a model or an Enum."""
    if is_plain(value):
        return value
    if isinstance(value, dict):
        simple = {_simplified_key(key): simplified(item) for key, item in value.items()}
        return simple if len(simple) == len(value) else value
    if isinstance(value, SETS) and all(map(_travels_in_a_set, value)):
        return value
    if isinstance(value, (list, tuple, *SETS)):
        return [simplified(item) for item in value]
    if not _is_carried(value) and not hasattr(value, "get_secret_value"):
        with suppress(ValueError):  # or else it is refused by its name, as a secret is
            return to_jsonable_python(value, by_alias=True)
    return value


def _is_carried(value: object) -> bool:
    name, zone = carried_as(value), getattr(value, "tzinfo", None)
    if name is None or is_foreign(zone):
        return False
    # freezegun's datetimes are a subclass, which it passes off as the class itself.
    return issubclass(CARRIED[name].kind, type(value))


def _travels_in_a_set(member: Any) -> bool:
    if type(member) in (tuple, frozenset):
        return all(map(_travels_in_a_set, member))
    return is_plain(member) or _is_carried(member)


def _simplified_key(key: object) -> Any:
    if type(key) is str or (_is_carried(key) and not isinstance(key, tuple | frozenset)):
        return key
    with suppress(ValueError, TypeError):
        (key,) = to_jsonable_python({key: None})
    return key


def zone_of(moment: datetime | time) -> str | None:
    return moment.tzinfo.key if isinstance(moment.tzinfo, ZoneInfo) else None


def is_foreign(zone: Any) -> bool:
    """Whether it is more than an offset, and yet has no name that a worker could look up."""
    if isinstance(zone, ZoneInfo):
        return zone.key not in _zone_names()
    return zone is not None and zone.utcoffset(None) is None


def in_zone(moment: Any, name: str) -> Any:
    # `ZoneInfo` would open a file, or import a package, by any name that it is given.
    if name not in _zone_names():
        return moment
    local = moment.replace(tzinfo=ZoneInfo(name))
    offset, local_offset = moment.utcoffset(), local.utcoffset()
    if offset is None or local_offset is None:
        return local if offset is local_offset else moment
    # JSON drops an offset's seconds. More is a host with other rules, where the instant counts.
    is_same_clock = abs(offset - local_offset) < timedelta(minutes=1)
    return local if is_same_clock or isinstance(moment, time) else moment.astimezone(local.tzinfo)


@cache
def _zone_names() -> frozenset[str]:
    return frozenset(available_timezones())
