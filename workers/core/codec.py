"""Turns messages into payloads and back."""

import math
import re
from functools import cached_property
from typing import Any, Generic, TypeVar, cast

from pydantic import Secret, SecretBytes, SecretStr, TypeAdapter, ValidationError
from pydantic.errors import PydanticUserError
from pydantic_core import ErrorDetails, to_json

from workers.core import round_trip
from workers.core.errors import ConfigurationError, InvalidMessageError

M = TypeVar("M")

_MASK = b"**********"
# Keys of pydantic's core schemas.
_INERT = ("metadata", "default")
_HOOKS = ("post_init", "custom_init", "computed_fields")
# Most results are of these types. They need no options, and their short JSON needs no check.
_SIMPLE = frozenset({int, bool, type(None)})
_LARGEST_PROGRESS = 64 * 1024

_TOO_DEEP = re.compile("Circular reference detected|Maximum serialization depth exceeded")


class UnreadableError(InvalidMessageError):
    """No release could read this payload, as opposed to one that only fails validation."""


class Codec(Generic[M]):
    """`str` and `bytes` travel as they are, unless `as_json`. Other types travel as JSON."""

    def __init__(self, message_type: Any, *, as_json: bool = False, label: str = "") -> None:
        self.type = message_type
        self.is_json = as_json or message_type not in (str, bytes)
        self._label = label or getattr(message_type, "__name__", message_type)
        try:
            self._adapter: TypeAdapter[M] = TypeAdapter(message_type)
        except PydanticUserError as error:
            raise ConfigurationError(
                f"{message_type!r} cannot be a message type: use a pydantic model, a dataclass, "
                "dict, str, bytes or another type that pydantic validates"
            ) from error

    def encode(self, message: M) -> bytes:
        try:
            if not self.is_json:
                raw = self._adapter.validator.validate_python(message, strict=True)
                return raw.encode() if isinstance(raw, str) else cast(bytes, raw)
            valid: M = self._adapter.validator.validate_python(message)
            is_simple = valid is message and type(valid) in _SIMPLE and not self._runs_python
            payload = self._adapter.serializer.to_json(valid) if is_simple else self._dump(valid)
        except (ValueError, RecursionError) as error:
            raise InvalidMessageError(self._explain(error)) from None
        if is_simple and len(payload) < 20:
            return payload
        # Reading it back catches what only a worker would: deep nesting, one-way aliases.
        arrived = self.decode(payload)
        if round_trip.is_plainly_same(valid, arrived):
            return payload
        if b"null" in payload or _MASK in payload:
            _refuse_what_json_loses(self._adapter.dump_python(valid), _MASK in payload)
        # A class may compare only some of its fields, so what it would write is compared too.
        if not (round_trip.is_equal(valid, arrived) and self._dump(arrived) == payload):
            round_trip.check(valid, arrived, self.type)
        return payload

    def decode(self, payload: bytes) -> M:
        try:
            if self.is_json:
                return self._adapter.validator.validate_json(payload)  # type: ignore[no-any-return]
            return payload.decode() if self.type is str else payload  # type: ignore[return-value]
        except UnicodeDecodeError:
            raise UnreadableError("the payload is not UTF-8 text") from None
        except ValidationError as error:
            first = error.errors(include_input=False)[0]
            if first["type"] == "json_invalid" and not first["loc"]:
                cause = first["msg"].removeprefix("Invalid JSON: ")
                cause = cause.replace(
                    "recursion limit exceeded", "nesting is past the limit of 200"
                )
                raise UnreadableError(f"the payload is not readable JSON: {cause}") from None
            raise InvalidMessageError(self._explain(error)) from None

    def may_block_on(self, message: M) -> bool:
        """Whether encoding it runs Python code, such as a validator that asks a database."""
        return self._runs_python

    @cached_property
    def _runs_python(self) -> bool:
        schema = self._adapter.core_schema  # not yet a dict if it refers to a later class
        return not isinstance(schema, dict) or _has_functions(schema)

    def _dump(self, message: M) -> bytes:
        return self._adapter.serializer.to_json(message, by_alias=True, round_trip=True)

    def _explain(self, error: Exception) -> str:
        """Say what is wrong without quoting the message, since this ends up in logs."""
        cause = _TOO_DEEP.sub("nesting is circular or too deep", str(error))
        if isinstance(error, ValidationError):
            cause = "; ".join(map(_describe, error.errors(include_input=False)[:5]))
        return f"not a valid {self._label}: {cause}"


def _describe(problem: ErrorDetails) -> str:
    field = ".".join(map(str, problem["loc"][:8]))
    return f"{field}: {problem['msg']}" if field else problem["msg"]


def _has_functions(schema: object) -> bool:
    if isinstance(schema, dict):
        is_node = isinstance(schema.get("type"), str)  # and not a table of fields by their names
        parts = [part for name, part in schema.items() if not (is_node and name in _INERT)]
        return any(map(schema.get, _HOOKS)) or _has_functions(parts)
    if isinstance(schema, list | tuple):
        return any(map(_has_functions, schema))
    return callable(schema) and not isinstance(schema, type)


def _refuse_what_json_loses(value: object, is_masked: bool) -> None:
    """pydantic writes these as null and as asterisks, which may well read back without error."""
    if isinstance(value, float) and not math.isfinite(value):
        raise InvalidMessageError(f"JSON cannot hold {value}: send None, or text")
    if is_masked and isinstance(value, Secret | SecretStr | SecretBytes):
        raise InvalidMessageError(
            "a secret field would be stored as asterisks: send a reference to the secret, "
            "or give the field a serializer that reveals it"
        )
    if isinstance(value, dict | list | tuple | set | frozenset):
        for item in value.values() if isinstance(value, dict) else value:
            _refuse_what_json_loses(item, is_masked)


def check_size(payload: bytes, limit: int, what: str = "payload") -> None:
    if len(payload) > limit:
        raise UnreadableError(
            f"the {what} has {len(payload):,} bytes, past the size limit of {limit:,}: "
            "send a reference to the data, or raise WORKQUEUE_MAX_PAYLOAD_SIZE"
        )


def as_json(value: object, what: str = "a result or a progress") -> bytes:
    """For a value with no declared type."""
    try:
        return to_json(value, by_alias=True, inf_nan_mode="null")
    except ValueError as error:
        raise TypeError(f"{what} must be fit for JSON: {error}") from None


def progress_as_json(value: object) -> bytes:
    encoded = as_json(value, "a progress")
    if len(encoded) > _LARGEST_PROGRESS:
        raise ValueError(f"a progress may have at most {_LARGEST_PROGRESS:,} bytes as JSON")
    return encoded
