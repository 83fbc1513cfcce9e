"""What a declared type says about each place in a value, as read from pydantic's core schema."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias, get_origin

Node: TypeAlias = Mapping[str, Any]

NO_DEFAULT: Any = object()
ANY: Node = {"type": "any"}
_MAPPINGS = ("dict", "ordered-dict", "counter", "frozendict")
_COLLECTIONS = ("list", "set", "frozenset", "deque", "generator")
_VALIDATORS = ("function-before", "function-after", "function-wrap")
_WRAPPERS = (*_VALIDATORS, "default", "nullable", "custom-error", "json", "definitions")
_RESHAPERS = ("function-before", "function-wrap")
# Keys of a schema that hold the app's own data, and keys that have pydantic call a class's methods.
_INERT = ("metadata", "default")
_HOOKS = ("post_init", "custom_init", "computed_fields")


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
    def has_optional_fields(self) -> bool:
        return any(field.is_optional for field in self.fields.values())


class Place:
    """All the types that a value may have here. A schema of an unknown kind declares nothing."""

    def __init__(self, schemas: Iterable[Node], definitions: dict[str, Node]) -> None:
        self._schemas, self._definitions = list(schemas), definitions
        self._nodes: list[Node] = []
        self._records: dict[type, Record | None] = {}
        self.has_validators = self.is_reshaped = self.is_union = False
        self.takes_any_sequence = False  # it is a `Sequence`, which JSON always gives as a list
        for schema in self._schemas:
            self._add(schema)
        # It is `Any`, or has no annotation, so nothing tells a worker what to make of the JSON.
        self.is_open = bool(self._of("any"))
        self.is_literal = bool(self._of("literal"))
        self.takes_any_key = bool(self._of("any", *_MAPPINGS))
        self.takes_items = bool(self._of(*_COLLECTIONS, "tuple", "named-tuple", "call"))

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
        return self._by_key.get(key, self.values)

    @cached_property
    def keys(self) -> "Place":
        return self._inside(node.get("keys_schema", ANY) for node in self._of(*_MAPPINGS))

    @cached_property
    def values(self) -> "Place":
        return self._inside(node.get("values_schema", ANY) for node in self._of(*_MAPPINGS))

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
        typed_dicts = (node for node in self._all_below if node["type"] == "typed-dict")
        return any(node.get("extra_behavior") != "forbid" for node in typed_dicts)

    @cached_property
    def may_omit_fields(self) -> bool:
        """Whether a default or a TypedDict lies here, or anywhere below."""
        return any(node["type"] in ("default", "typed-dict") for node in self._all_below)

    @cached_property
    def runs_python(self) -> bool:
        """Whether a function of the app's is called here, or anywhere below."""
        return any(
            (key in _HOOKS and part) or (callable(part) and not isinstance(part, type))
            for node in self._all_below
            for key, part in node.items()
            if key not in _INERT
        )

    @cached_property
    def _all_below(self) -> list[Node]:
        found: dict[int, Node] = {}
        waiting: list[Any] = [*self._schemas]
        while waiting:
            match part := waiting.pop():
                case {"type": str()} if id(part) not in found:
                    found[id(part)] = part
                    waiting += [inner for key, inner in part.items() if key not in _INERT]
                    waiting.append(self._definitions.get(part.get("schema_ref")))
                case dict() if id(part) not in found:  # such as fields by their names
                    waiting += part.values()
                case list() | tuple():
                    waiting += part
        return list(found.values())

    @cached_property
    def _by_key(self) -> dict[str, "Place"]:
        places: dict[str, list[Place]] = {}
        for record in self.records:
            for key, field in record.by_alias.items():
                places.setdefault(key, []).append(field.place)
        others = [self.values] * self.takes_any_key
        return {key: self._either(each + others) for key, each in places.items()}

    def _either(self, places: list["Place"]) -> "Place":
        nodes = {id(node): node for each in places for node in each._nodes}  # noqa: SLF001
        return self._inside(nodes.values()) if places[1:] else places[0]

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
                return [node.get("schema", ANY)]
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
            extras.append(body.get("extras_schema", ANY))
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
            return [node.get("items_schema", ANY)]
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


OPEN = Place([ANY], {})
