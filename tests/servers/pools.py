"""For tests of what a process's callers share."""

import asyncio


def producers_on(client):
    return sum(each["name"] == "wq-producer" for each in client.client_list())


def outcomes(calls):
    """What each coroutine returns or raises, when all run together on a new event loop."""

    async def gather():
        return await asyncio.gather(*calls, return_exceptions=True)

    return asyncio.run(gather())
