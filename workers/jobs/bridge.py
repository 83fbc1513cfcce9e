"""Calls a backend's methods, `def` or `async def`, from a thread or from an event loop."""

import asyncio
import inspect
from collections.abc import Callable, Coroutine
from typing import Any

from workers.core.callables import is_async
from workers.engine.shared.loop import resolved


def run_inline(coroutine: Coroutine[Any, Any, None]) -> None:
    """Run a coroutine that awaits only `call_inline`, and so needs no event loop."""
    try:
        coroutine.send(None)
    except StopIteration:
        return
    raise RuntimeError("a coroutine was suspended outside an event loop")


async def call_inline(function: Callable[..., Any], *args: Any) -> Any:
    answer = function(*args)
    return asyncio.run(resolved(answer)) if inspect.isawaitable(answer) else answer


async def call_on_loop(function: Callable[..., Any], *args: Any) -> Any:
    return await resolved(function(*args) if is_async(function) else _in_thread(function, *args))


async def _in_thread(function: Callable[..., Any], *args: Any) -> Any:
    """A thread cannot be stopped, so a cancelled task keeps its lease until the call has ended."""
    call = asyncio.ensure_future(asyncio.to_thread(function, *args))
    try:
        return await resolved(await asyncio.shield(call))
    except asyncio.CancelledError:
        await asyncio.wait([call])
        raise
