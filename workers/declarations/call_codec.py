"""Turns the call of a task into bytes and back."""

from functools import cached_property
from typing import Any

from workers.core.codec import Codec
from workers.core.values import hints
from workers.core.values.places import Place
from workers.core.values.restoring import restore


class Arguments(dict[str, Any]):
    """All by name, with how many were given by position, which a task's decorator can tell."""

    def __init__(self, by_name: Any = (), positional: int = 0) -> None:
        super().__init__(by_name)
        self.positional = positional


class CallCodec(Codec[Any]):
    """For `{"task": name, "args": {...}}`. As with arguments, any field of a model may be new."""

    _is_call = True

    @cached_property
    def _arguments(self) -> Place:
        return self._place.under("args")

    def _hints_for(self, message: Any, valid: Any) -> bytes:
        inner = hints.hint_for(valid.get("args"), self._arguments, names_all=True)
        hint: dict[str, Any] = {"parts": {"args": inner}} if inner else {}
        if isinstance(given := message.get("args"), Arguments):
            hint["positional"] = given.positional
        return hints.write(hint)

    def _restore(self, message: Any, hint: hints.Hint, dropped: list[str]) -> Any:
        if "args" in message and (inner := hint.get("parts", {}).get("args")):
            message["args"] = restore(message["args"], inner, self._arguments, dropped, ".args")
        if positional := hint.get("positional"):
            message["args"] = Arguments(message.get("args", ()), positional)
        return message
