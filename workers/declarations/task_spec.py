"""What declaring a task says about it, and how its calls and results travel."""

import inspect
from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from typing import Annotated, Any, Literal, NotRequired, cast

from pydantic import GetPydanticSchema
from pydantic.fields import FieldInfo
from pydantic_core import from_json, to_json
from typing_extensions import TypedDict

from workers.core.annotations import json_codec, resolve
from workers.core.callables import is_async
from workers.core.codec import Codec
from workers.core.errors import ConfigurationError, InvalidMessageError
from workers.core.interrupts import call_app
from workers.core.modules import Origin
from workers.core.text import plain
from workers.declarations import signatures
from workers.declarations.call_codec import Arguments, CallCodec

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
        # Only a wrapper can tell how an argument was passed, so only then does a message say it.
        self._is_wrapped = hasattr(function, "__wrapped__") or hasattr(function, "__signature__")
        self._positional = [each for each in parameters if each.kind is not each.KEYWORD_ONLY]
        self._only_positional = [each for each in parameters if each.kind is each.POSITIONAL_ONLY]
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
            arguments: dict[str, Any] = self._signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise WrongArgumentsError(f"not a valid call of {self.name}: {error}") from None
        if args and self._is_wrapped:
            arguments = Arguments(arguments, len(args))
        return {"task": self.name, "args": arguments}

    def decode_arguments(self, payload: bytes, hints: bytes) -> dict[str, Any]:
        return self.codec.receive(payload, hints).get("args") or {}

    def run(self, arguments: dict[str, Any]) -> Any:
        """Call it as it was enqueued. If the message does not say how, then by name."""
        if type(arguments) is dict and not self._only_positional:
            return call_app(self.function, **arguments)
        needed = [at for at, each in enumerate(self._only_positional, 1) if each.name in arguments]
        count = max([getattr(arguments, "positional", 0), *needed])
        args, kwargs = [], dict(arguments)
        # The sender's release may have had other parameters, so each value is found by its name.
        for at, each in enumerate(self._positional):
            if at >= count or not (each.name in kwargs or at < max(needed, default=0)):
                break
            if (value := kwargs.pop(each.name, each.default)) is not signatures.SUPPLIED:
                args.append(value)
        return call_app(self.function, *args, **kwargs)

    def _without_what_is_supplied(self, signature: inspect.Signature) -> inspect.Signature:
        """What a decorator may supply and no message can, such as a session, is no argument."""
        kept, is_by_name = [], False
        for each in signature.parameters.values():
            try:
                if each.default is signatures.SUPPLIED:
                    json_codec(each.name, self._resolved(each.name, each.annotation))
            except ConfigurationError:
                is_by_name = True  # an argument by position would land on this one
            else:
                is_moved = is_by_name and each.kind is each.POSITIONAL_OR_KEYWORD
                kept.append(each.replace(kind=each.KEYWORD_ONLY) if is_moved else each)
        return signature.replace(parameters=kept)

    def _message_codec(self, parameters: Collection[inspect.Parameter]) -> Codec[Any]:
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

    def encode_apart(self, message: Any) -> tuple[bytes, bytes]:
        if not (isinstance(message, dict) and message.get("task") in self.tasks):
            raise InvalidMessageError("it is no call of a task: make one with task.prepare(...)")
        return self.tasks[message["task"]].codec.encode_apart(message)

    def may_block_on(self, message: Any) -> bool:
        task = self.tasks.get(message.get("task", "")) if isinstance(message, dict) else None
        return bool(task and task.codec.may_block_on(message))

    def receive(self, data: bytes, noted: bytes, *, may_drop_fields: bool = False) -> Any:
        if task := self.tasks.get(name := task_named_in(data) or ""):
            return task.codec.receive(data, noted, may_drop_fields=may_drop_fields)
        super().receive(data, b"")  # what is not even JSON says so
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
