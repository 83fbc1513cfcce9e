"""Waiting for results, in threads and on event loops."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import stays
from tests.support.tasks import broken, double, status
from tests.support.waiting import PATIENCE
from workers import TaskFailedError, TaskQueue, enqueue_all
from workers.testing import drain

# A waiter that is never notified still reads the state for itself, every 5 s.
SOONER_THAN_A_READ = 3


def count(client, what):
    return client.info("stats")[f"total_{what}"]


@pytest.fixture(params=["sync", "async"])
def waiting(request, client):
    """`waiting(handle)` gives a future of its result, once the waiter has asked Redis."""

    def wait(handle):
        if request.param == "sync":
            return handle.result(PATIENCE)
        return asyncio.run(handle.aresult(PATIENCE))

    def start(handle):
        future = threads.submit(wait, handle)
        stays(lambda: not future.done(), 0.1)
        return future

    with ThreadPoolExecutor() as threads:
        yield start


def test_a_wait_that_times_out_leaves_the_task_alone(declare):
    handle = declare().task(double).enqueue(1)

    for timeout in (0, 0.02, "20ms"):
        with pytest.raises(TimeoutError):
            handle.result(timeout)
        with pytest.raises(TimeoutError):
            asyncio.run(handle.aresult(timeout=timeout))
    assert status(handle) == "pending"


def test_every_ending_reaches_a_waiter(declare, waiting):
    tasks = declare(max_attempts=1)
    task = tasks.task(double)
    handles = [task.enqueue(1), tasks.task(broken).enqueue(), task.enqueue(2)]
    succeeded, parked, cancelled = map(waiting, handles)

    handles[2].cancel()
    assert cancelled.exception(SOONER_THAN_A_READ).state.status == "cancelled"
    drain(tasks, raise_errors=False)

    assert succeeded.result(SOONER_THAN_A_READ) == 2
    assert parked.exception(SOONER_THAN_A_READ).state.status == "failed"


def test_a_waiter_does_not_poll_hard(declare, client, waiting):
    tasks = declare()
    future = waiting(tasks.task(double).enqueue(1))
    before, since = count(client, "commands_processed"), client.time()[0]

    stays(lambda: not future.done(), 0.5)

    assert count(client, "commands_processed") - before < 30 * (1 + client.time()[0] - since)
    drain(tasks)
    assert future.result() == 2


def test_a_waiter_outlasts_a_restart_of_redis(start_redis, waiting):
    server = start_redis("--appendonly", "yes")
    tasks = TaskQueue("jobs", url=server.url, keep_result="1h")
    future = waiting(tasks.task(double).enqueue(1))

    server.restart()
    drain(tasks)

    assert future.result() == 2


def test_the_async_twins_and_a_waiter_that_gives_up(declare, work):
    tasks = declare()
    task = tasks.task(double)

    async def main():
        handle, dropped = await task.aenqueue(1), await task.using(delay="1h").aenqueue(2)
        assert ((await handle.astate()).status, await tasks.alength()) == ("pending", 1)
        assert (await dropped.acancel(), await tasks.acancel(dropped.id)) == (True, False)
        with pytest.raises(TaskFailedError):
            await dropped.aresult()
        patient = asyncio.create_task(handle.aresult(PATIENCE))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(handle.aresult(), 0.05)
        work(tasks)
        return await patient

    assert asyncio.run(main()) == 2


def test_a_thousand_async_waiters_share_a_few_connections(declare, client, work, go):
    tasks = declare(ready=go.is_set, poll_interval="50ms")
    task = tasks.task(double)
    handles = map(task.handle, enqueue_all(map(task.prepare, range(1000))))
    work(tasks)
    connections, threads = count(client, "connections_received"), threading.active_count()

    async def main():
        results = asyncio.gather(*(each.aresult(PATIENCE) for each in handles))
        await asyncio.sleep(0)
        # The waiters must leave room for the other calls of their process.
        last = await task.aenqueue(0)
        assert (await last.astate()).status == "pending"
        assert threading.active_count() - threads < 20
        go.set()
        return await results

    assert asyncio.run(main()) == list(range(0, 2000, 2))
    assert count(client, "connections_received") - connections < 20
