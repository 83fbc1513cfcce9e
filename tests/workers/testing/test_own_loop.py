"""`adrain` and `async with Worker` run async code on the caller's event loop."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from tests.support import wait_until
from tests.support.tasks import broken, double
from workers import Worker
from workers.testing import adrain


async def within_a_worker(tasks, handle):
    async with Worker(tasks):
        await handle.aresult(30)


@pytest.mark.parametrize("work_off", [lambda tasks, _: adrain(tasks), within_a_worker])
def test_handlers_gates_and_lifespans_share_the_callers_loop(declare, work_off):
    loops = {}

    async def note(who):
        loops[who] = asyncio.get_running_loop()
        return True

    @asynccontextmanager
    async def lifespan():
        yield await note("entering")
        await note("leaving")

    async def gate():
        return await note("gate")

    async def test():
        tasks = declare(lifespan=lifespan, ready=gate)
        bystander = asyncio.create_task(asyncio.sleep(60))
        plain = await tasks.task(double).aenqueue(2)

        await work_off(tasks, await tasks.task(note).aenqueue("handler"))

        everyone = "entering", "gate", "handler", "leaving"
        assert loops == dict.fromkeys(everyone, asyncio.get_running_loop())
        assert (plain.result(0), bystander.done()) == (4, False)

    asyncio.run(test())


def test_adrain_raises_a_handlers_error(declare, flavoured_task):
    declare().task(flavoured_task(broken)).enqueue()

    with pytest.raises(KeyError, match="no such order"):
        asyncio.run(adrain())


def test_a_cancelled_adrain_leaves_no_worker(declare, client):
    declare().task(double).using(delay="1h").enqueue(1)

    async def test():
        draining = asyncio.create_task(adrain(timeout="1h"))
        await asyncio.to_thread(wait_until, lambda: client.exists("{jobs}:wq1:workers"))
        draining.cancel()
        await asyncio.wait([draining])

    asyncio.run(test())

    assert not client.exists("{jobs}:wq1:workers")


def test_a_lifespan_that_fails_is_raised(declare):
    @asynccontextmanager
    async def lifespan():
        yield broken()

    tasks = declare(lifespan=lifespan)

    with pytest.raises(KeyError, match="no such order"):
        asyncio.run(within_a_worker(tasks, tasks.task(double).enqueue(1)))
