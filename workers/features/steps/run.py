"""Runs a delivery's steps: how a value travels, and the two ways in which a step ends a run."""

import asyncio
import functools
import inspect
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from workers.core.annotations import json_codec, resolve
from workers.core.callables import is_async
from workers.core.codec import Codec
from workers.core.errors import InvalidMessageError, WorkqueueError
from workers.core.interrupts import call_app, checkpoint
from workers.core.settlement import GivenBack
from workers.core.text import plain

T = TypeVar("T")

MOST_STEPS = 10_000
_LONGEST_NAME = 200
_WHAT = "the step's value"


class LeaseLostError(WorkqueueError, GivenBack):
    """Another worker may have this message by now, so no further step of this run is stored."""


class Draining(GivenBack):
    """The worker is stopping, so the message goes back before its next step.

    It is not an `Exception`, so that the app's error handling lets it through.
    """


# The names of the steps that the running code is inside.
enclosing: ContextVar[tuple[str, ...]] = ContextVar("enclosing_steps", default=())


@dataclass
class Steps:
    """The steps of one delivery."""

    # Gives a step's stored value. If it has none, the value that is passed is stored.
    _exchange: Callable[[str, bytes | None], bytes | None]
    _must_yield: Callable[[], bool]
    _give_back: Callable[[], None]
    _used: set[str] = field(default_factory=set)
    # Not asyncio's futures, since a sync step may run on another thread.
    _in_progress: dict[str, Future[None]] = field(default_factory=dict)

    def run(self, name: str, function: Callable[[], T]) -> T:
        name = _checked_name(name)
        if is_async(function):
            raise TypeError(f"the step {name!r} is async: write `await lease.astep(...)`")
        checkpoint()
        with self._using(name, function) as codec:
            if (stored := self._exchange(name, None)) is None:
                if self._must_yield():
                    raise Draining
                with self._running(name):
                    stored = self._exchange(name, codec.encode(call_app(function)))
            return cast(T, codec.decode(stored or b""))

    async def arun(self, name: str, function: Callable[[], Awaitable[T]]) -> T:
        name = _checked_name(name)
        with self._using(name, function) as codec:
            if (stored := await asyncio.to_thread(self._exchange, name, None)) is None:
                if self._must_yield():
                    await self._let_others_finish()
                    raise Draining
                with self._running(name):
                    made = function()
                    value = codec.encode(await made if inspect.isawaitable(made) else made)
                    stored = await asyncio.to_thread(self._exchange, name, value)
            return cast(T, codec.decode(stored or b""))

    @contextmanager
    def _using(self, name: str, function: Callable[[], object]) -> Iterator[Codec[Any]]:
        codec = _codec_for(function)
        if name in self._used:
            raise ValueError(
                f"the step {name!r} has already run in this delivery, and would only give its "
                f'first value again: number the steps of a loop, as in f"{name}-{{number}}"'
            )
        self._used.add(name)
        try:
            yield codec
        except BaseException as error:
            self._used.discard(name)  # it is not stored, so the handler may try it again
            if isinstance(error, InvalidMessageError):
                error.add_note(f"In the step {name!r}. If its type has changed, rename it.")
            elif isinstance(error, GivenBack):
                self._give_back()  # even if the handler catches it
            raise

    @contextmanager
    def _running(self, name: str) -> Iterator[None]:
        self._in_progress[name] = Future()
        token = enclosing.set((*enclosing.get(), name))
        try:
            yield
        finally:
            enclosing.reset(token)
            self._stop_waiting_for(name)

    async def _let_others_finish(self) -> None:
        """Ending the handler now would cut off the steps that run beside this one."""
        for name in enclosing.get():  # these cannot end before this one
            self._stop_waiting_for(name)
        while others := self._in_progress.copy():
            await asyncio.wait([asyncio.wrap_future(ended) for ended in others.values()])

    def _stop_waiting_for(self, name: str) -> None:
        if ended := self._in_progress.pop(name, None):
            ended.set_result(None)


def _checked_name(name: str) -> str:
    if not (isinstance(name, str) and 0 < len(name) <= _LONGEST_NAME):
        raise ValueError(f"a step's name must be text of 1 to {_LONGEST_NAME} characters")
    return plain(name)


def refuse_follow_ups_in_a_step() -> None:
    if names := enclosing.get():
        raise RuntimeError(
            f"enqueue_on_ack is called inside the step {names[-1]!r}, which a later delivery "
            "would skip: call it after the step, with the step's value"
        )


def _codec_for(function: Callable[..., Any]) -> Codec[Any]:
    """By the function's return annotation, if it has one."""
    while isinstance(function, functools.partial):
        function = function.func
    if not inspect.isroutine(function := inspect.unwrap(function)):
        function = type(function).__call__
    hint = getattr(function, "__annotations__", {}).get("return", inspect.Signature.empty)
    # An annotation may be text that names a class local to the function's surroundings.
    is_closure = isinstance(hint, str) and inspect.isfunction(function)
    hint = resolve(
        _WHAT, hint, function, inspect.getclosurevars(function).nonlocals if is_closure else {}
    )
    with suppress(TypeError):  # unhashable
        return _cached_codec(hint)
    return json_codec(_WHAT, hint)


@functools.lru_cache(256)
def _cached_codec(hint: Any) -> Codec[Any]:
    return json_codec(_WHAT, hint)
