"""What declaring a task says about it, and how its calls and results travel."""

import inspect
from collections import abc
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Annotated, Any, Literal, NotRequired, cast

from pydantic import GetPydanticSchema
from pydantic.fields import FieldInfo
from pydantic_core import from_json, to_json
from typing_extensions import TypedDict

from workers.core import signatures
from workers.core.annotations import json_codec, resolve
from workers.core.callables import is_async
from workers.core.codec import CallCodec, Codec
from workers.core.errors import ConfigurationError, InvalidMessageError
from workers.core.modules import Origin
from workers.core.text import plain

_PREFIX = b'{"task":"'
_NAME_AT = len(_PREFIX)
_LONGEST_NAME = 200
# Unlike `extra="forbid"` in a config, this does not spread to the arguments' own classes.
_NO_OTHER_KEYS = GetPydanticSchema(
    lambda source, handler: {
        **handler.resolve_ref_schema(handler(source)),
        "extra_behavior": "forbid",
    }
)


class WrongArgumentsError(InvalidMessageError, TypeError):
    """The call does not fit the function's signature."""


class TaskSpec:
    """A message of a task is `{"task": name, "args": {...}}`, with only what was passed."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        overrides: Mapping[str, Any],
        local_names: Mapping[str, Any],
    ) -> None:
        if not (isinstance(name, str) and 0 < len(name) <= _LONGEST_NAME and name.isprintable()):
            raise ConfigurationError(f"its name must be 1 to {_LONGEST_NAME} printable characters")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise ConfigurationError("a task must return its result, not yield")
        self.name = name = plain(name)
        self.origin = Origin.here()
        self.function = function
        # How its messages begin as we write them, up to the quote that ends the name.
        self.opening = _PREFIX + to_json(name)[1:-1]
        self.is_async = is_async(function)
        # Fields of `QueueOptions`, where None turns off what the queue has.
        self.overrides = overrides
        self._local_names = local_names
        self._signature = self._without_what_is_supplied(signatures.as_called(function))
        parameters = self._signature.parameters.values()
        is_positional = any(each.kind is each.POSITIONAL_ONLY for each in parameters)
        # The function, in a form that takes every argument by its name.
        self.by_name: Callable[..., Any] = self._call_by_position if is_positional else function
        self.codec = self._message_codec(parameters)
        if overrides.get("keep_result"):
            _ = self.result_codec

    @cached_property
    def result_codec(self) -> Codec[Any]:
        """Made only when it is needed, so a task whose result is not kept may return anything."""
        what = f"the result of {self.name}"
        return json_codec(what, self._resolved(what, self._signature.return_annotation))

    def message(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        try:
            return {"task": self.name, "args": self._signature.bind(*args, **kwargs).arguments}
        except TypeError as error:
            raise WrongArgumentsError(f"not a valid call of {self.name}: {error}") from None

    def decode_arguments(self, payload: bytes, hints: bytes) -> dict[str, Any]:
        return self.codec.receive(payload, hints).get("args") or {}

    def _call_by_position(self, /, **arguments: Any) -> Any:
        bound = inspect.BoundArguments(self._signature, cast(Any, arguments))
        bound.apply_defaults()
        for name in [name for name, each in bound.arguments.items() if each is signatures.SUPPLIED]:
            del bound.arguments[name]
        return self.function(*bound.args, **bound.kwargs)

    def _without_what_is_supplied(self, signature: inspect.Signature) -> inspect.Signature:
        """What a decorator may supply and no message can, such as a session, is no argument."""
        kept = []
        for each in signature.parameters.values():
            with suppress(ConfigurationError):
                if each.default is signatures.SUPPLIED:
                    json_codec(each.name, self._resolved(each.name, each.annotation))
                kept.append(each)
        return signature.replace(parameters=kept)

    def _message_codec(self, parameters: abc.Collection[inspect.Parameter]) -> Codec[Any]:
        fields: dict[str, Any] = {}
        for each in parameters:
            _check_parameter(each)
            what = f"the argument {each.name}"
            annotation = json_codec(what, self._resolved(what, each.annotation)).type
            fields[each.name] = (
                annotation if each.default is each.empty else NotRequired[annotation]
            )
        typed_dict: Any = TypedDict
        arguments: Any = Annotated[typed_dict("Arguments", fields), _NO_OTHER_KEYS]
        if all(each.default is not each.empty for each in parameters):
            arguments = NotRequired[arguments]
        message = typed_dict("Call", {"task": cast(Any, Literal)[self.name], "args": arguments})
        return CallCodec(message, label=f"call of {self.name}")

    def _resolved(self, what: str, annotation: Any) -> Any:
        return resolve(what, annotation, self.function, self._local_names)


def _check_parameter(parameter: inspect.Parameter) -> None:
    name = parameter.name
    if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
        raise ConfigurationError(
            f"{parameter} cannot travel, since arguments go by name: take a list or a dict"
        )
    if name == "self" and parameter.annotation is parameter.empty:
        raise ConfigurationError("a method cannot be a task: declare a function that calls it")
    if isinstance(parameter.default, FieldInfo):
        raise ConfigurationError(
            f"the default of {name} is a Field, which the function would get as it is: write "
            f"{name}: Annotated[TYPE, Field(...)] = DEFAULT"
        )


class TaskCodec(Codec[Any]):
    """The messages of a queue of tasks, each by the codec of the task that it names."""

    def __init__(self) -> None:
        super().__init__(Any)
        self.tasks: dict[str, TaskSpec] = {}

    def encode(self, message: Any) -> bytes:
        if not (isinstance(message, dict) and message.get("task") in self.tasks):
            raise InvalidMessageError("it is no call of a task: make one with task.prepare(...)")
        return self.tasks[message["task"]].codec.encode(message)

    def may_block_on(self, message: Any) -> bool:
        task = self.tasks.get(message.get("task", "")) if isinstance(message, dict) else None
        return bool(task and task.codec.may_block_on(message))

    def _read(self, data: bytes, noted: bytes, dropped: list[str]) -> Any:
        if task := self.tasks.get(name := task_named_in(data) or ""):
            return task.codec.receive(data, noted)
        super()._read(data, b"", dropped)  # what is not even JSON says so
        raise InvalidMessageError(
            f"no task is named {name!r:.80}"
            if name
            else 'it names no task: write {"task": "NAME", "args": {...}}'
        )


def opening_of(payload: bytes) -> bytes:
    """To be matched with `TaskSpec.opening`, which is quicker than `task_named_in`."""
    return payload[: payload.find(b'"', _NAME_AT)]


def task_named_in(payload: bytes) -> str | None:
    """As we write a message, its name can be read without parsing the arguments."""
    if payload.startswith(_PREFIX):
        name = opening_of(payload)[_NAME_AT:]
        if b"\\" not in name:
            return name.decode(errors="replace")
    try:
        message = from_json(payload)
    except ValueError:
        return None
    named = message.get("task") if isinstance(message, dict) else None
    return named if isinstance(named, str) else None
