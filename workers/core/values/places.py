"""What a declared type says about each place in a value, as read from pydantic's core schema."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias, get_origin

Node: TypeAlias = Mapping[str, Any]

NO_DEFAULT: Any = object()
_ANY: Node = {"type": "any"}
_MAPPINGS = ("dict", "ordered-dict", "counter", "frozendict")
_COLLECTIONS = ("list", "set", "frozenset", "deque", "generator")
_VALIDATORS = ("function-before", "function-after", "function-wrap")
_WRAPPERS = (*_VALIDATORS, "default", "nullable", "custom-error", "json", "definitions")
_RESHAPERS = ("function-before", "function-wrap")


@dataclass(frozen=True)
class Field:
    name: str
    wire: str  # what it is called in the JSON
    label: str  # and in an error
    aliases: frozenset[str]  # every name that it is read from
    place: "Place"
    is_optional: bool
    default: Any
    factory: Any

    @cached_property
    def blank(self) -> Any:
        """Its value if nobody touches it. A function may count or draw, so it is not called."""
        if isinstance(self.factory, type):
            with suppress(Exception):  # it may want the other fields
                return self.factory()
        return self.default


@dataclass(frozen=True)
class Record:
    """A model, a dataclass or a TypedDict."""

    fields: Mapping[str, Field]
    extras: "Place"
    has_rule_for_extras: bool  # its config says what becomes of keys that it does not declare
    refuses_extras: bool
    is_reshaped: bool  # a validator sees its input first, and may use such keys
    is_root: bool  # its JSON is that of its one field

    @cached_property
    def by_alias(self) -> Mapping[str, Field]:
        return {alias: field for field in self.fields.values() for alias in field.aliases}

    @cached_property
    def aliases(self) -> frozenset[str]:
        return frozenset(self.by_alias)

    @cached_property
    def has_optional_fields(self) -> bool:
        return any(field.is_optional for field in self.fields.values())


class Place:
    """All the types that a value may have here. A schema of an unknown kind declares nothing."""

    def __init__(self, schemas: Iterable[Node], definitions: dict[str, Node]) -> None:
        self._definitions = definitions
        self._nodes: list[Node] = []
        self._records: dict[type, Record | None] = {}
        self._under: dict[str, Place] = {}
        self.has_validators = self.is_reshaped = self.is_union = False
        self.takes_any_sequence = False  # it is a `Sequence`, which JSON always gives as a list
        for schema in schemas:
            self._add(schema)
        # It is `Any`, or has no annotation, so nothing tells a worker what to make of the JSON.
        self.is_open = any(node["type"] == "any" for node in self._nodes)

    def declares(self, kind: type) -> bool:
        # The schemas of Python's own types have those types' names.
        name = kind.__name__.lower() if kind.__module__ in sys.stdlib_module_names else None
        return any(node.get("cls") is kind or node["type"] == name for node in self._nodes)

    @cached_property
    def choices(self) -> list[Any]:
        """The members of its Enums and Literals."""
        nodes = self._of("enum", "literal")
        return [each for node in nodes for each in node.get("members") or node["expected"]]

    @cached_property
    def is_literal(self) -> bool:
        return bool(self._of("literal"))

    @cached_property
    def takes_any_int(self) -> bool:
        """With no constraint or validator, which an int that a hint makes would go round."""
        return self.is_open or ({"type": "int"} in self._nodes and not self.has_validators)

    @cached_property
    def past_root_model(self) -> "Place":
        is_root = len(self.records) == 1 and self.records[0].is_root
        return self.records[0].fields["root"].place if is_root else self

    def item(self, index: int) -> "Place":
        return self._items[min(index, len(self._items) - 1)]

    def under(self, key: Any) -> "Place":
        """For a dict that is yet to be validated, and may become any member of a union."""
        if key not in self._under:
            fields = [field for each in self.records if (field := each.by_alias.get(key))]
            if not fields:
                return self.values
            places = [field.place for field in fields] + [self.values] * self.takes_any_key
            nodes = {id(node): node for each in places for node in each._nodes}  # noqa: SLF001
            self._under[key] = self._inside(nodes.values()) if places[1:] else places[0]
        return self._under[key]

    @cached_property
    def keys(self) -> "Place":
        return self._inside(node.get("keys_schema", _ANY) for node in self._of(*_MAPPINGS))

    @cached_property
    def values(self) -> "Place":
        return self._inside(node.get("values_schema", _ANY) for node in self._of(*_MAPPINGS))

    @cached_property
    def takes_any_key(self) -> bool:
        return self.is_open or bool(self._of(*_MAPPINGS))

    @cached_property
    def takes_items(self) -> bool:
        return bool(self._of(*_COLLECTIONS, "tuple", "named-tuple", "call"))

    @cached_property
    def typed_dict(self) -> Record | None:
        """A dict does not say which member of a union it is, so this has the fields of all."""
        nodes = self._of("typed-dict")
        return self._record(nodes) if nodes else None

    def record(self, kind: type) -> Record | None:
        """For a model or a dataclass. A validator may give one that is not declared here."""
        if kind not in self._records:
            nodes = [node for node in self._of("model", "dataclass") if node["cls"] is kind]
            own = getattr(kind, "__pydantic_core_schema__", None)
            if nodes:
                self._records[kind] = self._record(nodes[:1])
            else:
                found = Place([own], {}).records if isinstance(own, dict) else []
                self._records[kind] = found[0] if found else None
        return self._records[kind]

    @cached_property
    def records(self) -> list[Record]:
        found = [self.record(node["cls"]) for node in self._of("model", "dataclass")]
        return [record for record in (*found, self.typed_dict) if record]

    @cached_property
    def may_drop_keys(self) -> bool:
        """Whether a TypedDict that takes undeclared keys lies here, or anywhere below."""
        seen: set[str] = set()

        def search(part: object) -> bool:
            if not isinstance(part, dict):
                return isinstance(part, list | tuple) and any(map(search, part))
            if part.get("type") == "typed-dict" and part.get("extra_behavior") != "forbid":
                return True
            if part.get("type") == "definition-ref" and part["schema_ref"] not in seen:
                seen.add(part["schema_ref"])
                return search(self._definitions.get(part["schema_ref"]))
            return any(map(search, part.values()))

        return search(self._nodes)

    def _add(self, node: Node) -> None:
        kind = node["type"]
        if kind == "definitions":
            self._definitions.update((each["ref"], each) for each in node["definitions"])
        self.has_validators |= kind in _VALIDATORS
        self.is_reshaped |= kind in _RESHAPERS
        self.is_union |= kind == "union"
        self.takes_any_sequence |= _is_any_sequence(node)
        if (alternatives := self._alternatives(node)) is None:
            self._nodes.append(node)
        for each in alternatives or ():
            self._add(each)

    def _alternatives(self, node: Node) -> list[Node] | None:
        match node["type"]:
            case kind if kind in _WRAPPERS:
                return [node.get("schema", _ANY)]
            case "definition-ref":
                return [self._definitions.get(node["schema_ref"], {"type": "unknown"})]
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

    def _of(self, *kinds: str) -> list[Node]:
        return [node for node in self._nodes if node["type"] in kinds]

    def _inside(self, schemas: Iterable[Node]) -> "Place":
        return OPEN if self.is_open else Place(schemas, self._definitions)

    @cached_property
    def _items(self) -> list["Place"]:
        """By position. The last stands for all that follow."""
        rows = [row for row in map(_items_of, self._nodes) if row]
        positions = range(max(map(len, rows), default=1))
        return [self._inside(row[min(at, len(row) - 1)] for row in rows) for at in positions]

    def _record(self, nodes: list[Node]) -> Record:
        described: dict[str, list[Node]] = {}
        extras, is_reshaped = list[Node](), self.is_reshaped
        for node in nodes:
            body = node if node["type"] == "typed-dict" else node["schema"]
            if node.get("root_model"):
                body = {"type": "model-fields", "fields": {"root": {"schema": body}}}
            while body["type"] in _VALIDATORS:
                body, is_reshaped = body["schema"], is_reshaped or body["type"] in _RESHAPERS
            for name, field in _fields_in(body):
                described.setdefault(name, []).append(field)
            extras.append(body.get("extras_schema", _ANY))
        return Record(
            {name: self._field(name, fields) for name, fields in described.items()},
            Place(extras, self._definitions),
            all(node.get("config", {}).get("extra_fields_behavior") for node in nodes),
            all(node.get("extra_behavior") == "forbid" for node in nodes),
            is_reshaped or any(node.get("custom_init") for node in nodes),
            any(node.get("root_model") for node in nodes),
        )

    def _field(self, name: str, nodes: list[Node]) -> Field:
        first = nodes[0]
        wire = first.get("serialization_alias") or name
        aliases = (alias for node in nodes for alias in _aliases(node.get("validation_alias")))
        return Field(
            name,
            wire,
            f".{name}",
            frozenset({name, wire, *aliases}),
            Place((node["schema"] for node in nodes), self._definitions),
            first["schema"]["type"] == "default" or not first.get("required", True),
            first["schema"].get("default", NO_DEFAULT),
            first["schema"].get("default_factory"),
        )


def _is_any_sequence(node: Node) -> bool:
    check = node.get("python_schema", {})
    kind = check.get("steps", [check])[0].get("cls")
    return (get_origin(kind) or kind) is Sequence


def _items_of(node: Node) -> list[Node]:
    match node["type"]:
        case kind if kind in _COLLECTIONS:
            return [node.get("items_schema", _ANY)]
        case "tuple":
            return list(node["items_schema"])
        case "named-tuple":
            return [field["schema"] for field in node["fields"]]
        case "call":  # a named tuple, in older releases of pydantic
            return [each["schema"] for each in node["arguments_schema"]["arguments_schema"]]
    return []


def _fields_in(body: Node) -> Iterable[tuple[str, Node]]:
    fields = body.get("fields", {})
    if isinstance(fields, dict):
        return fields.items()
    return ((field["name"], field) for field in fields if not field.get("init_only"))


def _aliases(alias: Any) -> Iterator[str]:
    """It is a name, a path, or a list of paths."""
    if isinstance(alias, str):
        yield alias
    elif alias:
        paths = alias if isinstance(alias[0], list) else [alias]
        yield from (path[0] for path in paths)


OPEN = Place([_ANY], {})
