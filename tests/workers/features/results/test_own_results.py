"""Tasks that wait for the results of other tasks."""

import asyncio
import threading

import pytest

from workers import ConfigurationError, TaskFailedError, TaskQueue, Worker
from workers.testing import drain

pytestmark = pytest.mark.usefixtures("redis_url")


def queue_with_double(key="tasks", **options):
    tasks = TaskQueue(key, keep_result="1m", max_attempts=1, **options)

    @tasks.task
    async def double(number: int) -> int:
        return 2 * number

    return tasks, double


def outcome_of(handle):
    try:
        return handle.result(timeout=20)
    except TaskFailedError as error:
        assert "last slot" in str(error)
        return "refused"


@pytest.mark.parametrize("kind", ["sync", "async"])
@pytest.mark.parametrize("options", [{"concurrency": 3}, {"concurrency": 8, "max_running": 3}])
def test_of_waiters_that_fill_a_worker_only_the_last_is_refused(kind, options):
    tasks, double = queue_with_double(**options)
    together = threading.Barrier(3)

    def wait() -> int:
        together.wait(20)
        return double.enqueue(2).result()

    async def await_() -> int:
        await asyncio.to_thread(together.wait, 20)
        return await (await double.aenqueue(2)).aresult()

    parent = tasks.task(wait if kind == "sync" else await_)
    handles = [parent.enqueue() for _ in range(3)]

    with Worker(tasks):
        assert sorted(map(outcome_of, handles), key=str) == [4, 4, "refused"]


def test_a_run_that_waits_for_many_takes_one_slot_and_gives_it_back():
    tasks, double = queue_with_double(concurrency=2)

    @tasks.task
    async def total() -> int:
        with pytest.raises(TimeoutError):
            await double.using(delay="1h").enqueue(0).aresult(timeout=0.01)
        handles = [double.using(delay="50ms").enqueue(number) for number in range(5)]
        return sum(await asyncio.gather(*(handle.aresult() for handle in handles)))

    with Worker(tasks):
        assert [total.enqueue().result(timeout=20) for _ in range(2)] == [20, 20]


def test_the_only_slot_may_read_what_has_ended_and_wait_for_another_queue():
    tasks, double = queue_with_double(concurrency=1)
    others, other_double = queue_with_double("others")
    ended = double.enqueue(1)

    @tasks.task
    def total() -> int:
        pending = double.enqueue(0)
        with pytest.raises(TimeoutError):
            pending.result(timeout=0)
        with pytest.raises(ConfigurationError, match="use a Join"):
            pending.result(timeout=5)
        return ended.result() + other_double.using(delay="50ms").enqueue(2).result()

    handle = total.enqueue()
    drain(tasks, others)

    assert handle.result() == 6


def test_an_async_task_may_not_block_the_loop_that_it_waits_for():
    tasks, double = queue_with_double(concurrency=8)

    @tasks.task
    async def block() -> int:
        return double.enqueue(1).result(timeout=5)

    block.enqueue()

    with pytest.raises(ConfigurationError, match="await aresult"):
        drain(tasks)
