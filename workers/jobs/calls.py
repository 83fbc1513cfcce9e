"""Lets one coroutine serve backends of `def` methods, of `async def` methods, and of both."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from workers.core.consumer import is_async

T = TypeVar("T")


def run_inline(coroutine: Coroutine[Any, Any, None]) -> None:
    """Run a coroutine that awaits only `call_inline`, and so needs no event loop."""
    try:
        coroutine.send(None)
    except StopIteration:
        return
    raise RuntimeError("a job's turn was suspended outside an event loop")


async def call_inline(function: Callable[..., Any], *args: Any) -> Any:
    answer = function(*args)
    return asyncio.run(_awaited(answer)) if inspect.isawaitable(answer) else answer


async def call_on_loop(function: Callable[..., Any], *args: Any) -> Any:
    answer = function(*args) if is_async(function) else await _in_thread(function, *args)
    return await answer if inspect.isawaitable(answer) else answer


async def _in_thread(function: Callable[..., T], *args: Any) -> T:
    """A thread cannot be stopped, so a cancelled task keeps its lease until the call has ended."""
    call = asyncio.ensure_future(asyncio.to_thread(function, *args))
    try:
        return await asyncio.shield(call)
    except asyncio.CancelledError:
        await asyncio.wait([call])
        raise


async def _awaited(awaitable: Awaitable[T]) -> T:
    return await awaitable
