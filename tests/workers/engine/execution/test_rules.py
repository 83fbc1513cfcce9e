"""Each task has its own attempts, back-off and timeout, and is charged for itself alone."""

import asyncio
import threading
import time
from contextlib import contextmanager

import pytest

from tests.support import stays, wait_until
from tests.support.tasks import broken, double, failure, reaches, status
from tests.support.waiting import PATIENCE
from tests.support.wire import pending
from workers import Decision, TaskQueue, Worker, current_lease
from workers.testing import drain


def seconds_to_the_retry(client):
    ((_, due),) = wait_until(lambda: client.zrange("{jobs}:wq1:retries", 0, -1, withscores=True))
    return due / 1000 - client.time()[0]


def fails_until(failures: int) -> int:
    if current_lease().failures < failures:
        raise KeyError("not yet")
    return failures


async def sleeps(seconds: float) -> None:
    await asyncio.sleep(seconds)


def test_max_attempts_is_the_tasks_or_the_queues_or_off(declare, flavoured_task):
    tasks, function = declare(max_attempts=2), flavoured_task(fails_until)
    options = {"own": {"max_attempts": 4}, "queues": {}, "off": {"max_attempts": None}}
    handles = [tasks.task(name=name, **own)(function).enqueue(6) for name, own in options.items()]

    drain(tasks, raise_errors=False)

    states = [(each.state().status, each.state().failures) for each in handles]
    assert states == [("failed", 4), ("failed", 2), ("succeeded", 6)]


def test_a_raise_is_never_final_by_default(declare):
    tasks = declare()
    handle = tasks.task(fails_until).enqueue(30)

    drain(tasks, raise_errors=False)

    assert handle.result(0) == 30


@pytest.mark.parametrize(
    ("of_queue", "of_task", "least", "most"),
    [
        ({}, {}, -60, 2),
        ({"backoff": lambda _: 300}, {}, 240, 302),
        ({"backoff": lambda _: 300}, {"backoff": lambda _: 900}, 840, 902),
        ({"backoff": lambda _: 300}, {"backoff": None}, 3540, 3602),
    ],
    ids=["default", "the queue's", "its own", "off"],
)
def test_the_back_off_is_the_tasks_or_the_queues(client, work, of_queue, of_task, least, most):
    tasks = TaskQueue("jobs", visibility_timeout="1h", **of_queue)
    tasks.task(**of_task)(broken).enqueue()

    work(tasks)

    assert least < seconds_to_the_retry(client) < most


def test_retry_after_and_a_raise_is_a_failure_with_its_own_delay(declare, client, work):
    tasks = declare()

    @tasks.task
    def throttled():
        current_lease().retry_after("10m")
        raise KeyError("slow down")

    handle = throttled.enqueue()
    work(tasks)

    assert 540 < seconds_to_the_retry(client) < 602
    assert (handle.state().status, handle.state().failures) == ("pending", 1)
    assert "slow down" in handle.state().error


def test_a_failure_with_its_own_delay_still_uses_up_attempts(declare):
    tasks = declare()

    @tasks.task(max_attempts=2)
    def throttled():
        current_lease().retry_after(0)
        raise KeyError("slow down")

    handle = throttled.enqueue()
    drain(tasks, raise_errors=False)

    assert failure(handle).failures == 2


@pytest.mark.parametrize(
    ("of_task", "failures"),
    [({}, 1), ({"retry_on": (OSError, LookupError)}, 3), ({"retry_on": None}, 3)],
    ids=["the queue's", "a base class", "off"],
)
def test_an_error_outside_retry_on_parks_at_once(declare, flavoured_task, of_task, failures):
    tasks = declare(max_attempts=3, retry_on=(OSError,))
    handle = tasks.task(**of_task)(flavoured_task(broken)).enqueue()

    drain(tasks, raise_errors=False)

    assert failure(handle).failures == failures
    assert "no such order" in failure(handle).error


def test_a_timeout_is_the_tasks_own_and_is_retried_whatever_retry_on_says(declare, work):
    tasks = declare(concurrency=4, timeout="50ms", max_attempts=2, retry_on=(KeyError,))
    stuck = tasks.task(name="queues")(sleeps).enqueue(60)
    others = [
        tasks.task(name="own", timeout="1m")(sleeps).enqueue(0.3),
        tasks.task(name="off", timeout=None)(sleeps).enqueue(0.3),
        tasks.task(timeout=None)(double).enqueue(1),
    ]

    work(tasks)

    assert failure(stuck).failures == 2
    assert "time" in failure(stuck).error.lower()
    assert [each.result(PATIENCE) for each in others] == [None, None, 2]
    assert [each.state().failures for each in others] == [0, 0, 0]


@pytest.mark.parametrize("value", [False, Decision.RETRY, Decision.DEFERRED])
def test_what_a_task_returns_is_never_a_decision(declare, flavoured_task, value):
    tasks = declare()

    @tasks.task
    @flavoured_task
    def answer() -> bool | Decision:
        return value

    handle = answer.enqueue()
    drain(tasks)

    assert (handle.result(0), handle.state().failures) == (value, 0)


def test_sync_and_async_tasks_do_not_block_each_other(declare, work, held, go):
    tasks, woken = declare(concurrency=3), threading.Event()

    @tasks.task
    async def wait() -> None:
        while not woken.is_set():
            await asyncio.sleep(0.005)

    blocked, waiting = tasks.task(held).enqueue(1), wait.enqueue()
    tasks.task(name="wake")(lambda: woken.set()).enqueue()
    work(tasks)

    waiting.result(PATIENCE)
    assert status(blocked) == "processing"
    go.set()
    assert blocked.result(PATIENCE) == 1


def test_sync_and_async_tasks_share_the_slots(declare, work, held, go):
    tasks = declare(concurrency=2)
    blocked, quick = tasks.task(held), tasks.task(sleeps)
    handles = [blocked.enqueue(), blocked.enqueue(), quick.enqueue(0)]
    work(tasks)
    reaches(handles[1], "processing")

    stays(lambda: status(handles[2]) == "pending", 0.2)
    go.set()
    reaches(handles[2], "succeeded")


def test_a_slow_task_among_quick_ones_leaves_the_rest_to_others(
    declare, client, work, held, leases
):
    tasks = declare(concurrency=2, keep_result=None)
    quick, slow = tasks.task(double), tasks.task(held)
    for number in range(300):
        quick.enqueue(number)
    for number in range(50):
        slow.enqueue(number)

    work(tasks)

    def in_the_worker():
        return [each for each in pending(client) if each["consumer"] != b"wq:returned"]

    wait_until(lambda: len(leases) == len(in_the_worker()) == 2)


def test_a_task_queue_has_a_lifespan_and_a_gate(declare, work, go, flavoured_task):
    @contextmanager
    def pool():
        yield "the pool"

    tasks = declare(lifespan=pool, ready=go.is_set, poll_interval="20ms")
    handle = tasks.task(name="use")(flavoured_task(lambda: current_lease().resources)).enqueue()
    work(tasks)

    stays(lambda: status(handle) == "pending", 0.1)
    go.set()
    assert handle.result(PATIENCE) == "the pool"


def test_a_queues_settings_apply_to_its_tasks(declare, tmp_path):
    (tmp_path / "pyproject.toml").write_text("[tool.workqueue.queues.jobs]\nmax_attempts = 2")
    tasks = declare(max_attempts=9)
    handles = [
        tasks.task(broken).enqueue(),
        tasks.task(name="own", max_attempts=3)(broken).enqueue(),
    ]

    drain(tasks, raise_errors=False)

    assert [failure(each).failures for each in handles] == [2, 3]


def test_a_timeout_that_passes_while_another_task_blocks_the_loop_is_not_charged(redis_url):
    tasks, is_napping = TaskQueue("blocked", concurrency=2), asyncio.Event()

    @tasks.task(name="nap", timeout="400ms", max_attempts=1, keep_result="1m")
    async def nap() -> int:
        is_napping.set()
        await asyncio.sleep(0.05 if current_lease().delivery == 1 else 0)
        return current_lease().delivery

    @tasks.task(name="block")
    async def block() -> None:
        await is_napping.wait()
        time.sleep(1.5)

    block.enqueue()
    handle = nap.enqueue()
    with Worker(tasks):
        assert (handle.result(20), handle.state().failures) == (2, 0)


def test_a_task_that_waited_for_a_blocked_loop_does_not_start_after_a_cancel(redis_url):
    tasks, started, go = TaskQueue("mixed", concurrency=2), [], threading.Event()
    tasks.task(name="sync")(lambda: None)

    @tasks.task(name="block", keep_result="1m")
    async def block(number: int) -> None:
        started.append(number)
        go.wait(20)

    with Worker(tasks):
        block.enqueue(1)
        wait_until(lambda: started)
        second = block.enqueue(2)
        wait_until(lambda: second.state().status == "processing")
        assert second.cancel()
        stays(lambda: started == [1], 0.6)
        go.set()
        wait_until(lambda: tasks.length() == 0)

    assert started == [1]


def test_a_timeout_is_charged_though_another_task_is_running_just_then(redis_url, monkeypatch):
    monkeypatch.setattr("workers.engine.health.watch._LEAST_BLOCK", PATIENCE)  # whatever the load
    tasks = TaskQueue("busy", concurrency=2)

    @tasks.task(name="hang", timeout="100ms", max_attempts=1, keep_result="1m")
    async def hang() -> None:
        runs.append(current_lease().delivery)
        await asyncio.Event().wait()

    @tasks.task(name="neighbour")
    async def neighbour() -> None:
        while not runs:
            await asyncio.sleep(0.001)
        await asyncio.sleep(0.08)
        time.sleep(0.06)  # across the timeout, and at least one of the watchdog's turns

    runs = []
    neighbour.enqueue()
    handle = hang.enqueue()
    with Worker(tasks):
        wait_until(lambda: handle.state().status == "failed")

    assert runs == [1]
