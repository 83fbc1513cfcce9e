"""Turns values into bytes and back."""

import re
import sys
from contextlib import suppress
from functools import cached_property
from typing import Any, Generic, TypeVar, cast

from pydantic import TypeAdapter, ValidationError
from pydantic.errors import PydanticUserError
from pydantic_core import to_json

from workers.core import tracebacks
from workers.core.errors import ConfigurationError, InvalidMessageError
from workers.core.values import choices, conversions, defaults, hints, problems, round_trip
from workers.core.values.carried import simplified
from workers.core.values.exact import Test, exactness
from workers.core.values.numpy_numbers import unboxed
from workers.core.values.places import Place
from workers.core.values.restoring import restore

M = TypeVar("M")

# No JSON has this byte. Lua's `split_hints` looks for it too.
BEFORE_HINTS = b"\0"
_LARGEST_PROGRESS = 64 * 1024

_TOO_DEEP = re.compile(
    "Circular reference detected|Maximum serialization depth exceeded|maximum recursion depth.*"
)


class UnreadableError(InvalidMessageError):
    """No release could read this payload, as opposed to one that only fails validation."""


class FailedValidationError(InvalidMessageError):
    """Its text has that of the app's validators, which may quote the payload. `for_log` has not."""

    for_log = ""


class Codec(Generic[M]):
    """`str` and `bytes` travel as they are, unless `as_json`. Other types travel as JSON.

    Hints go beside that data if it loses something. A stream's entry holds the two apart, so that
    whoever knows nothing of hints can read the data.
    """

    _is_call = False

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

    def encode_apart(self, message: M) -> tuple[bytes, bytes]:
        """The data and the hints. Raises `InvalidMessageError` unless it would arrive as it is."""
        try:
            if not self.is_json:
                raw = self._adapter.validator.validate_python(message, strict=True)
                return raw.encode() if isinstance(raw, str) else raw, b""
            if self._is_exact(message):
                # All that its JSON loses is which fields were given.
                noted = self._hints_for(message, message) if self._place.may_omit_fields else b""
                return self._dump(message), noted
            given = unboxed(message, self._place) if "numpy" in sys.modules else message
            valid: M = self._adapter.validator.validate_python(given)
            conversions.check(given, valid, self._place)
            noted = self._hints_for(message, valid)
            if valid is not message and self._is_exact(valid):
                return self._dump(valid), noted
            return self._write(valid, noted), noted
        except InvalidMessageError:
            raise
        except (ValueError, RecursionError) as error:
            raise InvalidMessageError(self._explain(error)) from None

    def encode(self, message: M) -> bytes:
        """Both in one, as a result and a step's value are stored."""
        data, noted = self.encode_apart(message)
        return data + BEFORE_HINTS + noted if noted else data

    def split(self, encoded: bytes) -> tuple[bytes, bytes]:
        """Take apart what `encode` gave."""
        data, _, noted = encoded.partition(BEFORE_HINTS) if self.is_json else (encoded, b"", b"")
        return data, noted

    def decode(self, encoded: bytes) -> M:
        return self.receive(*self.split(encoded), may_drop_fields=True)

    def receive(self, data: bytes, noted: bytes, *, may_drop_fields: bool = False) -> M:
        """Decode a message for its handler, which must not run without a field that was sent."""
        try:
            if not self.is_json:
                return cast(M, data.decode() if self.type is str else data)
            message = self._parse(data)
        except UnicodeDecodeError:
            raise UnreadableError("the payload is not UTF-8 text") from None
        except ValidationError as error:
            failure = FailedValidationError(self._explain(error))
            failure.for_log = self._explain(error, for_log=True)
            raise failure from None
        if not noted:
            return message
        dropped: list[str] = []
        message = self._restore(message, hints.read(noted), dropped)
        if dropped and not may_drop_fields:
            raise InvalidMessageError(
                f"not a valid {self._label}: it has the field {dropped[0][1:]!r:.200}, which this "
                'release does not know: deploy one that does, or give its type extra="ignore"'
            )
        return message

    def call_in(self, message: M) -> tuple[str, dict[str, Any]] | None:
        """Its task's name and its arguments, if it is the call of one."""
        return None

    def may_block_on(self, message: M) -> bool:
        """Whether encoding it runs Python code, such as a validator that asks a database."""
        return self._place.runs_python

    @cached_property
    def _place(self) -> Place:
        """Not made before it is needed, since the type may name a class that is defined later."""
        return Place([dict(self._adapter.core_schema)], {})

    @cached_property
    def _is_exact(self) -> Test:
        return exactness(dict(self._adapter.core_schema))

    def _hints_for(self, message: M, valid: M) -> bytes:
        return hints.write(hints.hint_for(valid, self._place))

    def _restore(self, message: M, hint: hints.Hint, dropped: list[str]) -> M:
        return cast(M, restore(message, hint, self._place, dropped))

    def _write(self, message: M, noted: bytes) -> bytes:
        try:
            return self._checked(message, self._dump(message), noted)
        except ValueError:
            # pydantic does not validate a default, so `n: int = None` is written and not read.
            if not (untouched := defaults.untouched_in(message, self._place)):
                raise
        return self._checked(message, self._dump(message, untouched), noted)

    def _checked(self, message: M, data: bytes, noted: bytes) -> bytes:
        """Reading it back catches what only a worker would: deep nesting, one-way aliases."""

        def read_back() -> M:
            arrived = self._parse(data)
            return self._restore(arrived, hints.read(noted), []) if noted else arrived

        try:
            round_trip.check(message, read_back, self._place)
        except ValidationError as error:
            found = problems.describe(error, self._place, is_call=self._is_call)
            kind = error.errors(include_input=False)[0]["type"]
            raise round_trip.unreadable(message, self._place, found, kind) from None
        return data

    def _dump(self, message: M, exclude: Any = None) -> bytes:
        write = self._adapter.serializer.to_json
        try:  # its warnings quote the value, and the round trip finds all that they do
            return write(message, exclude=exclude, by_alias=True, round_trip=True, warnings=False)
        except (ValueError, TypeError) as error:
            if not _TOO_DEEP.search(str(error)):
                round_trip.refuse_unwritable(message, self._place)
            raise

    def _parse(self, data: bytes) -> M:
        try:
            return self._adapter.validator.validate_json(data)  # type: ignore[no-any-return]
        except ValidationError as error:
            _refuse_what_is_no_json(error)
            if (with_members := choices.reread(data, error, self._place)) is None:
                raise
            return self._adapter.validate_python(with_members)

    def _explain(self, error: Exception, *, for_log: bool = False) -> str:
        if isinstance(error, ValidationError):
            cause = problems.describe(error, self._place, is_call=self._is_call, for_log=for_log)
        else:
            cause = _TOO_DEEP.sub("nesting is circular or too deep", str(error))
        return f"not a valid {self._label}: {cause}"


class UndeclaredCodec(Codec[Any]):
    """For what a function with no return annotation gives, such as a lambda.

    Its work is done by then, and to refuse the value would only have it done again and again. So
    what is not carried, such as a model, is given back as its JSON.
    """

    def __init__(self, label: str) -> None:
        super().__init__(Any, label=label)

    def encode_apart(self, message: Any) -> tuple[bytes, bytes]:
        with suppress(RecursionError):  # which is explained below
            message = simplified(message)
        return super().encode_apart(message)


def causes_of(error: BaseException) -> tuple[str, str]:
    """Why a payload was not decoded: in full, to store beside it, and with none of it, to log."""
    if type(error) is FailedValidationError:
        return str(error), error.for_log
    if type(error) is InvalidMessageError:
        return str(error), str(error)
    # pydantic lets all but a validator's ValueError through.
    return tracebacks.summary(tracebacks.describe(error)), tracebacks.cause_of(error)


def _refuse_what_is_no_json(error: ValidationError) -> None:
    first = error.errors(include_input=False)[0]
    if first["type"] == "json_invalid" and not first["loc"]:
        cause = first["msg"].removeprefix("Invalid JSON: ")
        cause = cause.replace("recursion limit exceeded", "nesting is past the limit of 200")
        raise UnreadableError(f"the payload is not readable JSON: {cause}") from None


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
