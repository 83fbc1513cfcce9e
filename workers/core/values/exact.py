"""Tells from a schema which values are sure to arrive as they are, so that none need be read back.

Such a value is *exact*: each part has the very type that is declared for it, and JSON holds that
without loss. Only what is listed here counts. Any other schema, such as one with a validator, an
alias or a union, has no exact values, and gets the full check.
"""

import math
import re
from collections.abc import Callable, Mapping
from datetime import date, datetime, timezone
from functools import cache, partial
from itertools import repeat
from operator import call
from typing import Any, TypeAlias
from uuid import UUID

from pydantic_core import SchemaValidator, TzInfo

from workers.core.values.schemas import ANY, Node, definitions_in

Test: TypeAlias = Callable[[Any], bool]

# Far below the depth and the number of digits at which pydantic stops reading.
_DEEPEST, _LARGEST = 32, 2**256
_SURROGATE = re.compile("[\ud800-\udfff]")
_SCALARS: Mapping[str, Test] = {
    "none": lambda value: value is None,
    "bool": lambda value: type(value) is bool,
    "int": lambda value: type(value) is int and abs(value) < _LARGEST,
    "float": lambda value: type(value) is float and math.isfinite(value),
    "str": lambda value: type(value) is str and (value.isascii() or not _SURROGATE.search(value)),
    "uuid": lambda value: type(value) is UUID,
    "date": lambda value: type(value) is date,
    "datetime": lambda value: type(value) is datetime and _is_naive_or_utc(value),
}
_PLAIN: Mapping[type, Test] = {
    type(None): _SCALARS["none"],
    **{kind: _SCALARS[kind.__name__] for kind in (bool, int, float, str)},
}

# The keys of a schema or a config that change no value on its way.
_HARMLESS = {
    *("type", "ref", "schema_ref", "definitions", "metadata", "title", "model_name", "config"),
    *("schema", "items_schema", "keys_schema", "values_schema", "fields", "required", "total"),
    *("cls", "members", "sub_type", "expected", "frozen", "microseconds_precision"),
    *("default", "default_factory", "default_factory_takes_data"),
    *("extra_behavior", "extra_fields_behavior"),
}
_HARMLESS_IF_OFF = {"custom_init", "root_model", "computed_fields"}
# These only refuse a scalar.
_LIMITS = {"gt", "ge", "lt", "le", "min_length", "max_length", "pattern", "tz_constraint"}


def exactness(schema: Node) -> Test:
    """A function that says whether a value is exact for this schema."""
    return _test_for(schema, definitions_in(schema), 0)


def _test_for(node: Node, definitions: Mapping[str, Node], depth: int) -> Test:
    kind, others = node["type"], _other_keys(node)
    if kind in _SCALARS and others <= _LIMITS:
        return _within_limits(node) if others else _SCALARS[kind]
    if others or _other_keys(node.get("config", {})) or depth > _DEEPEST:
        return _never
    inner = partial(_test_for, definitions=definitions, depth=depth + 1)
    match kind:
        case "any":
            return lambda value: _is_plain(value, depth)
        case "definitions" | "default" | "model-field" | "typed-dict-field":
            return _test_for(node["schema"], definitions, depth)
        case "definition-ref":  # not until a value gets there, since it may refer to itself
            target = cache(lambda: inner(definitions[node["schema_ref"]]))
            return lambda value: target()(value)
        case "nullable":
            is_exact = inner(node["schema"])
            return lambda value: value is None or is_exact(value)
        case "literal" if all(type(each) is str for each in node["expected"]):
            return lambda value: _SCALARS["str"](value) and value in node["expected"]
        case "enum" if all(_SCALARS["str"](each.value) for each in node["members"]):
            return lambda value: type(value) is node["cls"] and value in node["members"]
        case "list":
            is_item = inner(node.get("items_schema", ANY))
            return lambda value: type(value) is list and all(map(is_item, value))
        case "dict":
            keys, values = node.get("keys_schema", ANY), node.get("values_schema", ANY)
            return _for_dict(inner(keys), inner(values))
        case "typed-dict":
            return _for_typed_dict(node["fields"], inner)
        case "model" if node["schema"]["type"] == "model-fields":
            if not _other_keys(node["schema"]):
                return _for_model(node["cls"], node["schema"]["fields"], inner)
    return _never


def _for_dict(is_key: Test, is_item: Test) -> Test:
    return lambda value: (
        type(value) is dict
        and all(type(key) is str and is_key(key) and is_item(item) for key, item in value.items())
    )


def _for_typed_dict(fields: Mapping[str, Node], inner: Callable[[Node], Test]) -> Test:
    # Validation would add one that has a default.
    needed = {name for name, field in fields.items() if field["required"] or _has_default(field)}
    tests = {name: inner(field) for name, field in fields.items()}

    def is_exact(value: Any) -> bool:
        if type(value) is not dict or not needed <= value.keys():
            return False
        # It would also put the keys in the declared order.
        in_order = [name for name in tests if name in value]
        return [*value] == in_order and all(
            map(call, map(tests.__getitem__, value), value.values())
        )

    return is_exact


def _for_model(kind: Any, fields: Mapping[str, Node], inner: Callable[[Node], Test]) -> Test:
    """Assignment and `model_construct` go round validation, so an instance proves nothing."""
    required = {name for name, field in fields.items() if not _has_default(field)}
    names, tests = list(fields), list(map(inner, fields.values()))
    return lambda value: (
        type(value) is kind
        and [*value.__dict__] == names
        and required <= value.__pydantic_fields_set__
        and not (value.__pydantic_extra__ or value.__pydantic_private__)
        and all(map(call, tests, value.__dict__.values()))
    )


def _is_plain(value: Any, depth: int) -> bool:
    kind = type(value)
    if kind in _PLAIN:
        return _PLAIN[kind](value)
    if kind is dict and all(map(_PLAIN[str], value)):
        value = value.values()
    elif kind is not list:
        return False
    return depth < _DEEPEST and all(map(_is_plain, value, repeat(depth + 1)))


def _within_limits(node: Any) -> Test:
    is_exact, is_valid = _SCALARS[node["type"]], SchemaValidator(node).isinstance_python
    return lambda value: is_exact(value) and is_valid(value)


def _is_naive_or_utc(moment: datetime) -> bool:
    is_fixed = moment.tzinfo is None or type(moment.tzinfo) in (timezone, TzInfo)
    return is_fixed and not (moment.utcoffset() or moment.fold)


def _other_keys(node: Node) -> set[str]:
    return {key for key in node.keys() - _HARMLESS if node[key] or key not in _HARMLESS_IF_OFF}


def _has_default(field: Node) -> bool:
    return bool(field["schema"]["type"] == "default")


def _never(value: Any) -> bool:
    return False
