"""Runs a short blocking call for async code.

The call always runs to its end, so a cancelled task never abandons a connection halfway through
a reply. The few threads also bound the connections that any number of tasks can open.
"""

import asyncio
import contextvars
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

T = TypeVar("T")


@cache
def _executor() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max_workers=4, thread_name_prefix="workqueue-call")


os.register_at_fork(after_in_child=_executor.cache_clear)


async def run(call: Callable[[], T]) -> T:
    context = contextvars.copy_context()
    return await asyncio.get_running_loop().run_in_executor(_executor(), context.run, call)
