"""Values that JSON alone would change, and a comparison that sees every such change."""

import dataclasses
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import BaseModel

ROME = ZoneInfo("Europe/Rome")
NOON = datetime(2030, 1, 2, 12, tzinfo=ROME)
MIXED = {
    1: [NOON, date(2030, 1, 2), time(1, 2), timedelta(days=-400, microseconds=1)],
    "ids": {UUID(int=1), 2, "three"},
    "price": {"net": Decimal("1.10")},
}


class Patch(BaseModel):
    name: str | None = None
    email: str | None = None
    at: datetime | None = None
    details: dict = {}


PATCH = Patch(name="Ada", at=NOON, details=MIXED)


def nested(value, depth):
    return nested([value], depth - 1) if depth else value


def exact(value):
    """Equal only for values of the same types, zones and set fields."""
    if isinstance(value, BaseModel):
        return type(value), value.model_fields_set, exact(dict(value))
    if dataclasses.is_dataclass(value):
        return type(value), exact(vars(value))
    if isinstance(value, dict):
        return type(value), {repr(exact(key)): exact(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value), [exact(item) for item in value]
    if isinstance(value, set | frozenset):
        return type(value), sorted(repr(exact(item)) for item in value)
    if isinstance(value, datetime | time):
        return type(value), value.isoformat(), value.fold, getattr(value.tzinfo, "key", None)
    return type(value), repr(value)
