"""For tests of what a process's callers share."""

import asyncio

from workers import Queue
from workers.redis.async_calls import BORROWINGS


def producers_on(client):
    return sum(each["name"] == "wq-producer" for each in client.client_list())


async def together(calls):
    """What each coroutine returns or raises, when all run together."""
    return await asyncio.gather(*calls, return_exceptions=True)


def outcomes(calls):
    return asyncio.run(together(calls))


async def begun(calls):
    """Their tasks, once the calls are under way."""
    tasks = list(map(asyncio.create_task, calls))
    for _ in "the callers", "the sender":
        await asyncio.sleep(0)
    return tasks


async def connect_the_loop(url):
    """Enqueue elsewhere in the slot of `q` until the running loop has a connection of its own."""
    queue = Queue("{q}:first", int, url=url)
    for _ in range(10 * BORROWINGS):
        await queue.aenqueue(0)
        own = queue._client.producer._pool().async_calls()._transport
        if own and own.is_usable():
            return
    raise AssertionError("the loop made no connection")
