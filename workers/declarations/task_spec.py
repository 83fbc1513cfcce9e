"""What declaring a task says about it, and how its calls and results travel."""

import inspect
from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from typing import (
    Annotated,
    Any,
    Literal,
    NotRequired,
    ParamSpecArgs,
    ParamSpecKwargs,
    cast,
    get_args,
    get_origin,
)

from pydantic import GetPydanticSchema
from pydantic.fields import FieldInfo
from pydantic_core import from_json, to_json
from typing_extensions import TypedDict, is_typeddict

from workers.core.annotations import json_codec, resolve
from workers.core.callables import is_async, yields
from workers.core.codec import Codec
from workers.core.errors import ConfigurationError, InvalidMessageError
from workers.core.interrupts import call_app
from workers.core.modules import Origin
from workers.core.text import plain
from workers.declarations import signatures
from workers.declarations.call_codec import Arguments, CallCodec
from workers.declarations.signatures import POSITIONAL, STARRED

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
    """A message of a task is `{"task": name, "args": {...}}`, with only what was passed.

    `*args` is a list under its parameter's name, and `**kwargs` an object under its own.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        overrides: Mapping[str, Any],
        local_names: Mapping[str, Any],
    ) -> None:
        if not (isinstance(name, str) and 0 < len(name) <= _LONGEST_NAME and name.isprintable()):
            raise ConfigurationError(f"its name must be 1 to {_LONGEST_NAME} printable characters")
        if yields(function):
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
        self._positional = [each for each in parameters if each.kind in POSITIONAL]
        self._only_positional = [each for each in parameters if each.kind is each.POSITIONAL_ONLY]
        starred = {each.kind: each.name for each in parameters if each.kind in STARRED}
        self._rest, self._keywords = (starred.get(kind) for kind in STARRED)
        self._goes_by_name = not (self._only_positional or starred)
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
        if self._rest and self._rest in arguments:
            arguments[self._rest] = list(arguments[self._rest])
        if args and self._is_wrapped:
            arguments = Arguments(arguments, len(args))
        return {"task": self.name, "args": arguments}

    def decode_arguments(self, payload: bytes, hints: bytes) -> dict[str, Any]:
        return self.codec.receive(payload, hints).get("args") or {}

    def run(self, arguments: dict[str, Any]) -> Any:
        """Call it as it was enqueued. If the message does not say how, then by name."""
        if type(arguments) is dict and self._goes_by_name:
            return call_app(self.function, **arguments)
        needed = [at for at, each in enumerate(self._only_positional, 1) if each.name in arguments]
        args, kwargs = [], dict(arguments)
        rest, keywords = kwargs.pop(self._rest or "", ()), kwargs.pop(self._keywords or "", {})
        needed += [len(self._positional)] if rest else []
        count = max([getattr(arguments, "positional", 0), *needed])
        # The sender's release may have had other parameters, so each value is found by its name.
        for at, each in enumerate(self._positional):
            if at >= count or not (each.name in kwargs or at < max(needed, default=0)):
                break
            if (value := kwargs.pop(each.name, each.default)) is not signatures.SUPPLIED:
                args.append(value)
        return call_app(self.function, *args, *rest, **kwargs, **keywords)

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
            annotation = json_codec(what, _as_one(each, self._resolved(what, each.annotation))).type
            fields[each.name] = annotation if _is_required(each) else NotRequired[annotation]
        typed_dict: Any = TypedDict
        arguments: Any = Annotated[typed_dict("Arguments", fields), _NO_OTHER_KEYS]
        if not any(map(_is_required, parameters)):
            arguments = NotRequired[arguments]
        message = typed_dict("Call", {"task": cast(Any, Literal)[self.name], "args": arguments})
        return CallCodec(message, label=f"call of {self.name}")

    def _resolved(self, what: str, annotation: Any) -> Any:
        return resolve(what, annotation, self.function, self._local_names)


def _is_required(parameter: inspect.Parameter) -> bool:
    return parameter.default is parameter.empty and parameter.kind not in STARRED


def _as_one(parameter: inspect.Parameter, hint: Any) -> Any:
    """The type of all that a starred parameter takes."""
    if parameter.kind not in STARRED:
        return hint
    origin, inner = get_origin(hint), get_args(hint)
    if getattr(origin, "_name", None) == "Unpack" and is_typeddict(inner[0]):
        return inner[0]
    is_unpacked = getattr(origin, "_name", None) == "Unpack" or getattr(hint, "__unpacked__", False)
    if hint is parameter.empty or is_unpacked or isinstance(hint, ParamSpecArgs | ParamSpecKwargs):
        hint = Any
    return list[hint] if parameter.kind is parameter.VAR_POSITIONAL else dict[str, hint]


def _check_parameter(parameter: inspect.Parameter) -> None:
    name = parameter.name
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

    def call_in(self, message: Any) -> tuple[str, dict[str, Any]] | None:
        return message["task"], dict(message.get("args") or {})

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
