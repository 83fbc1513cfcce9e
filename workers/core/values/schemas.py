"""Reads pydantic's core schemas, which are nested dicts, in each release that we allow."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias, get_origin

Node: TypeAlias = Mapping[str, Any]

ANY: Node = {"type": "any"}
MAPPINGS = ("dict", "ordered-dict", "counter", "frozendict")
COLLECTIONS = ("list", "set", "frozenset", "deque", "generator")
RESHAPERS = ("function-before", "function-wrap")
VALIDATORS = (*RESHAPERS, "function-after")
_WRAPPERS = (*VALIDATORS, "default", "nullable", "custom-error", "json", "definitions")
# Keys that hold the app's own data, and keys that have pydantic call a class's methods.
_INERT = ("metadata", "default")
_HOOKS = ("post_init", "custom_init", "computed_fields")


def definitions_in(schema: Node) -> dict[str, Node]:
    return {each["ref"]: each for each in schema.get("definitions", ())}


def alternatives(node: Node, definitions: Mapping[str, Node]) -> list[Node] | None:
    """The schemas that it stands for, or None if it is a type of its own."""
    match node["type"]:
        case kind if kind in _WRAPPERS:
            return [node.get("schema", ANY)]
        case "definition-ref":
            return [definitions.get(node["schema_ref"], {"type": "unknown"})]
        case "union":
            return [each[0] if isinstance(each, tuple) else each for each in node["choices"]]
        case "tagged-union":
            return [each for each in node["choices"].values() if isinstance(each, dict)]
        case "json-or-python":  # `JsonValue` reads any JSON, and yet is no `Any`
            is_any = node["json_schema"]["type"] == "any"
            return [node["python_schema" if is_any else "json_schema"]]
        case "lax-or-strict":
            return [node["lax_schema"]]
        case "chain":
            return [node["steps"][0]]
    return None


def all_in(schemas: Iterable[Node], definitions: Mapping[str, Node]) -> list[Node]:
    """These schemas and all that they hold or refer to, at any depth."""
    found: dict[int, Node] = {}
    waiting: list[Any] = [*schemas]
    while waiting:
        match part := waiting.pop():
            case {"type": str()} if id(part) not in found:
                found[id(part)] = part
                waiting += [inner for key, inner in part.items() if key not in _INERT]
                waiting.append(definitions.get(part.get("schema_ref")))
            case dict() if id(part) not in found:  # such as fields by their names
                waiting += part.values()
            case list() | tuple():
                waiting += part
    return list(found.values())


def calls_python(node: Node) -> bool:
    parts = (part for key, part in node.items() if key not in _INERT)
    return any(map(node.get, _HOOKS)) or any(callable(p) and not isinstance(p, type) for p in parts)


def is_any_sequence(node: Node) -> bool:
    check = node.get("python_schema", {})
    kind = check.get("steps", [check])[0].get("cls")
    return (get_origin(kind) or kind) is Sequence


def items_of(node: Node) -> list[Node]:
    match node["type"]:
        case kind if kind in COLLECTIONS:
            return [node.get("items_schema", ANY)]
        case "tuple":
            return list(node["items_schema"])
        case "named-tuple":
            return [field["schema"] for field in node["fields"]]
        case "call":  # a named tuple, in older releases of pydantic
            return [each["schema"] for each in node["arguments_schema"]["arguments_schema"]]
    return []


def fields_in(body: Node) -> Iterable[tuple[str, Node]]:
    fields = body.get("fields", {})
    if isinstance(fields, dict):
        return fields.items()
    return ((field["name"], field) for field in fields if not field.get("init_only"))


def aliases_of(field: Node) -> Iterator[str]:
    """Its alias is a name, a path, or a list of paths."""
    if isinstance(alias := field.get("validation_alias"), str):
        yield alias
    elif alias:
        paths = alias if isinstance(alias[0], list) else [alias]
        yield from (path[0] for path in paths)
