"""Crosses between sync and async code, and keeps the database on the test's own thread.

Django's transaction belongs to that thread, and only asgiref can bring a query back to it.
"""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any, TypeVar, cast

from workers.integrations import uses_django

T = TypeVar("T")


async def call_sync(call: Callable[[], T]) -> T:
    if not uses_django():
        return call()
    from asgiref.sync import sync_to_async

    return cast(T, await sync_to_async(call)())


def call_async(call: Callable[[], Coroutine[Any, Any, T]]) -> T:
    if asyncio._get_running_loop():  # noqa: SLF001  (it is blocked by our caller)
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(copy_context().run, lambda: asyncio.run(call())).result()
    if uses_django():
        from asgiref.sync import async_to_sync

        return cast(T, async_to_sync(call)())
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:  # it sets no current loop
        return runner.run(call())
