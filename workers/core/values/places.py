"""What a declared type says about each place in a value, as read from pydantic's core schema."""

import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from workers.core.values import schemas
from workers.core.values.schemas import ANY, COLLECTIONS, MAPPINGS, RESHAPERS, VALIDATORS, Node

NO_DEFAULT: Any = object()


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

    def __init__(self, declared: Iterable[Node], definitions: dict[str, Node]) -> None:
        self._declared, self._definitions = list(declared), definitions
        self._nodes: list[Node] = []
        self._records: dict[type, Record | None] = {}
        self.has_validators = self.is_reshaped = self.is_union = False
        self.takes_any_sequence = False  # it is a `Sequence`, which JSON always gives as a list
        for schema in self._declared:
            self._add(schema)
        # It is `Any`, or has no annotation, so nothing tells a worker what to make of the JSON.
        self.is_open = bool(self._of("any"))
        self.is_literal = bool(self._of("literal"))
        self.takes_any_key = bool(self._of("any", *MAPPINGS))
        self.takes_items = bool(self._of(*COLLECTIONS, "tuple", "named-tuple", "call"))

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
        return self._inside(node.get("keys_schema", ANY) for node in self._of(*MAPPINGS))

    @cached_property
    def values(self) -> "Place":
        return self._inside(node.get("values_schema", ANY) for node in self._of(*MAPPINGS))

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
        return any(map(schemas.calls_python, self._all_below))

    @cached_property
    def _all_below(self) -> list[Node]:
        return schemas.all_in(self._declared, self._definitions)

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
        self._definitions.update(schemas.definitions_in(node))
        self.has_validators |= kind in VALIDATORS
        self.is_reshaped |= kind in RESHAPERS
        self.is_union |= kind == "union"
        self.takes_any_sequence |= schemas.is_any_sequence(node)
        if (alternatives := schemas.alternatives(node, self._definitions)) is None:
            self._nodes.append(node)
        for each in alternatives or ():
            self._add(each)

    def _of(self, *kinds: str) -> list[Node]:
        return [node for node in self._nodes if node["type"] in kinds]

    def _inside(self, declared: Iterable[Node]) -> "Place":
        return OPEN if self.is_open else Place(declared, self._definitions)

    @cached_property
    def _items(self) -> list["Place"]:
        """By position. The last stands for all that follow."""
        rows = [row for row in map(schemas.items_of, self._nodes) if row]
        positions = range(max(map(len, rows), default=1))
        return [self._inside(row[min(at, len(row) - 1)] for row in rows) for at in positions]

    def _record(self, nodes: list[Node]) -> Record:
        described: dict[str, list[Node]] = {}
        extras, is_reshaped = list[Node](), self.is_reshaped
        for node in nodes:
            body = node if node["type"] == "typed-dict" else node["schema"]
            if node.get("root_model"):
                body = {"type": "model-fields", "fields": {"root": {"schema": body}}}
            while body["type"] in VALIDATORS:
                body, is_reshaped = body["schema"], is_reshaped or body["type"] in RESHAPERS
            for name, field in schemas.fields_in(body):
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
        aliases = (alias for node in nodes for alias in schemas.aliases_of(node))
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


OPEN = Place([ANY], {})
