"""Turns the call of a task into bytes and back."""

from functools import cached_property
from typing import Any

from workers.core.codec import Codec
from workers.core.values import conversions, hints
from workers.core.values.places import Place


class Arguments(dict[str, Any]):
    """All by name, with how many were given by position, which a task's decorator can tell."""

    def __init__(self, by_name: Any = (), positional: int = 0) -> None:
        super().__init__(by_name)
        self.positional = positional


class CallCodec(Codec[Any]):
    """For `{"task": name, "args": {...}}`. As with arguments, any field of a model may be new."""

    _is_call = True

    def receive(self, data: bytes, noted: bytes) -> Any:
        call = super().receive(data, noted)
        if noted and (positional := hints.read(noted).get("positional")):
            call["args"] = Arguments(call.get("args", ()), positional)
        return call

    @cached_property
    def _arguments(self) -> Place:
        return self._place.records[0].fields["args"].place

    def _check_conversion(self, message: Any, valid: Any) -> None:
        conversions.check(message.get("args"), valid.get("args"), self._arguments, "args")

    def _hint_for(self, message: Any, valid: Any) -> dict[str, Any]:
        inner = hints.hint_for(valid.get("args"), self._arguments, names_all=True)
        hint: dict[str, Any] = {"parts": {"args": inner}} if inner else {}
        if isinstance(given := message.get("args"), Arguments):
            hint["positional"] = given.positional
        return hint
