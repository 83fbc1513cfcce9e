"""pydantic reads NumPy's integers through a float, which rounds them or leaves them floats."""

from operator import is_
from typing import Any

from workers.core.values.parts import SETS, is_plain
from workers.core.values.places import Place


def is_numpy(value: object) -> bool:
    return type(value).__module__ == "numpy" and hasattr(value, "dtype")


def unboxed(value: Any, place: Place) -> Any:
    """With Python's own number for each of NumPy's, wherever that type is declared."""
    if is_plain(value) or place.is_open or place.is_reshaped:
        return value
    place, kind = place.past_root_model, type(value)
    if isinstance(value, dict) and not any(each.is_reshaped for each in place.records):
        keys = [unboxed(key, place.keys) for key in value]
        items = [unboxed(item, place.under(key)) for key, item in value.items()]
        is_same = all(map(is_, [*keys, *items], [*value, *value.values()]))
        return value if is_same else dict(zip(keys, items, strict=True))
    if kind in (list, tuple, *SETS):
        items = [unboxed(item, place.item(at)) for at, item in enumerate(value)]
        return value if all(map(is_, items, value)) else kind(items)
    if not (is_numpy(value) and value.dtype.kind in "biuf"):
        return value
    if value.ndim:
        return unboxed(list(value), place) if place.takes_items and not place.is_union else value
    return value.item() if place.declares(type(value.item())) else value
