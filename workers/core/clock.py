"""The clock for every deadline. It goes on while an app's test has frozen `time.monotonic`."""

import asyncio
import inspect
import time
from concurrent.futures import Future, wait
from functools import partial

# The same reading as `time.monotonic`, by a function that freezegun leaves alone.
monotonic = partial(time.clock_gettime, getattr(time, "CLOCK_UPTIME_RAW", time.CLOCK_MONOTONIC))


async def pause(seconds: float, until: Future[None] | None = None) -> None:
    """Sleep on the caller's event loop, but only until the future, if any, is done."""
    until = until or Future()
    if inspect.isbuiltin(time.monotonic):
        await asyncio.wait([asyncio.wrap_future(until)], timeout=seconds)
    else:  # the loop's timers stand still
        await asyncio.to_thread(wait, [until], seconds)
