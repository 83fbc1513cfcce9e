"""The tasks and the producers' loops, which are the same code for every task queue."""

import asyncio
import sys
import time

from . import probe

KINDS = probe.OPTIONS.get("kinds", 1)
KEEPS_RESULTS = probe.OPTIONS.get("results", False)
RESULT_TTL = 3600
LONGEST = 0.050  # The seconds that the last kind of realistic task takes. The first takes none.
RAISES_EVERY = 100


def declare(decorator):
    """Declare each kind of task that the trial asks for, with `decorator(name=...)`."""
    makers = {"sync": _sync, "async": _async, "realistic": _realistic, "steady": _steady}
    make = makers[probe.OPTIONS["work"]]
    return [decorator(name=f"task_{kind}")(make(kind)) for kind in range(KINDS)]


def _sync(_):
    def task(number: int, due: float, note: str) -> int | None:
        probe.handle(number, due)
        return number if KEEPS_RESULTS else None

    return task


def _async(_):
    async def task(number: int, due: float, note: str) -> int | None:
        probe.handle(number, due)
        return number if KEEPS_RESULTS else None

    return task


def _steady(_):
    def task(number: int, due: float, note: str) -> None:
        probe.handle(number, due)
        time.sleep(probe.OPTIONS["seconds"])

    return task


def _realistic(kind):
    def task(number: int, due: float, note: str) -> None:
        probe.handle(number, due)
        time.sleep(LONGEST * kind / (KINDS - 1))
        if number % RAISES_EVERY == RAISES_EVERY // 2:
            raise RuntimeError("this task fails on purpose")

    return task


def calls(tasks):
    """Each task in turn, with its arguments."""
    for fields in probe.messages():
        yield tasks[fields["number"] % KINDS], fields


async def produce(senders):
    """Do what the command line asks for, given an awaitable enqueue for each task."""
    if sys.argv[1] == "await":
        fields = probe.message()
        await time_enqueues(lambda: senders[0](**fields))
    else:
        for send, fields in calls(senders):
            await send(**fields)


async def time_enqueues(send):
    """Await `send` from as many asyncio tasks as the command line says, and stamp the totals."""
    sent = 0

    async def keep_sending(until):
        nonlocal sent
        while time.monotonic() < until:
            await send()
            sent += 1

    for seconds in (probe.OPTIONS["seconds"] / 4, probe.OPTIONS["seconds"]):  # The first warms up.
        until = time.monotonic() + seconds
        await asyncio.gather(*(keep_sending(until) for _ in range(int(sys.argv[2]))))
        probe.stamp(sent)
