"""`soft_timeout` and `cancel(force=True)`, where handlers run on threads or on the event loop."""

import asyncio
import functools
import itertools
import random
import time
import traceback

import pytest

from tests.support import stays, wait_until
from tests.support.tasks import failure, status
from tests.support.waiting import PATIENCE
from workers import ConfigurationError, Queue, SoftTimeoutError, TaskQueue, Worker, current_lease


def spin(until=lambda: False):
    deadline = time.monotonic() + PATIENCE
    while not until() and time.monotonic() < deadline:
        time.sleep(0.001)


def test_a_handler_saves_its_work_and_is_interrupted_only_once(declare, work):
    tasks = declare(soft_timeout="50ms")

    @tasks.task
    def crunch() -> str:
        try:
            spin()
        except SoftTimeoutError:
            for _ in range(100):
                time.sleep(0.001)
            return "partial"
        return "whole"

    work(tasks)

    assert crunch.enqueue().result(PATIENCE) == "partial"


def test_one_that_escapes_is_an_ordinary_failure(declare, work):
    tasks = declare(max_attempts=2)
    slow = tasks.task(name="slow", soft_timeout="20ms")(lambda: spin())
    picky = tasks.task(name="picky", soft_timeout="20ms", retry_on=OSError)(lambda: spin())
    unlimited = tasks.task(name="unlimited")(lambda: time.sleep(0.1) or 1)
    work(tasks)

    retried, parked = failure(slow.enqueue()), failure(picky.enqueue())

    assert (retried.failures, parked.failures) == (2, 1)
    assert "SoftTimeoutError" in retried.error
    assert unlimited.enqueue().result(PATIENCE) == 1


@pytest.mark.parametrize("is_wrapped", [False, True], ids=["async", "under a sync wrapper"])
def test_an_async_handler_is_cancelled(declare, work, is_wrapped):
    tasks, seen = declare(max_attempts=1, soft_timeout="20ms"), []

    async def hang():
        try:
            await asyncio.Event().wait()
        except BaseException as error:
            seen.append(type(error))
            raise

    task = tasks.task(functools.wraps(hang)(lambda: hang()) if is_wrapped else hang)
    work(tasks)

    assert "past its soft_timeout of 20ms" in failure(task.enqueue()).error
    assert seen == [asyncio.CancelledError]


def test_a_handler_that_enqueues_in_a_loop_is_stopped_between_two(declare, work):
    tasks, other = declare(soft_timeout="30ms"), Queue("other", int)

    @tasks.task
    def fan_out() -> int:
        try:
            for number in itertools.count():
                other.enqueue(number)
        except SoftTimeoutError:
            return number

    work(tasks)

    assert fan_out.enqueue().result(PATIENCE) == other.length() > 0


def test_a_wait_for_a_result_is_interrupted(declare, work):
    tasks = declare(soft_timeout="30ms", max_attempts=1)
    never = TaskQueue("unserved", keep_result="1h").task(name="never")(lambda: None)
    waiter = tasks.task(name="waiter")(lambda: never.enqueue().result())
    work(tasks)

    assert "SoftTimeoutError" in failure(waiter.enqueue()).error


def test_a_step_is_interrupted_and_the_earlier_ones_stand(declare, work):
    tasks, ran = declare(soft_timeout="200ms"), []

    @tasks.task
    def stepped():
        lease = current_lease()
        lease.step("first", lambda: ran.append("first"))
        lease.step("second", lambda: ran.append("second") or spin(lambda: lease.failures))

    work(tasks)
    stepped.enqueue().result(PATIENCE)

    assert ran.count("first") == 1
    assert ran.count("second") >= 2


def test_thousands_aimed_at_the_return_land_only_in_their_own_handlers(queue, work, caplog):
    limit, landings, ended, lengths = 0.004, [], set(), random.Random(1)

    @queue.consumer(concurrency=8, soft_timeout=limit, max_attempts=1)
    def handle(number):
        began = time.monotonic()
        try:
            time.sleep(limit + lengths.uniform(-0.001, 0.002))
            ended.add(number)
        except SoftTimeoutError as error:
            landings.append((number, time.monotonic() - began, error))

    queue.enqueue_many(range(3000))
    worker = work(queue)
    wait_until(lambda: not queue.length())

    numbers = [number for number, _, _ in landings]
    assert len(numbers) == len(set(numbers)) > 100
    assert len(ended) > 100
    assert {traceback.extract_tb(e.__traceback__)[-1].name for *_, e in landings} == {"handle"}
    assert not worker._engine.has_failed
    # One may land just outside the `try`, but never further out.
    for record in caplog.records:
        assert "in handle\n" in record.getMessage().rpartition("  File")[2]


def test_force_stops_a_sync_handler_past_its_except_clauses(declare, work, leases, caplog):
    tasks, cleaned = declare(), []

    @tasks.task
    def stubborn():
        try:
            leases.append(current_lease())
            while True:
                try:
                    spin()
                except Exception:
                    continue
        finally:
            cleaned.append(True)

    work(tasks)
    handle = stubborn.enqueue()
    wait_until(lambda: leases)
    assert handle.cancel()
    wait_until(lambda: leases[0].cancelled)
    stays(lambda: not cleaned, 0.6)

    assert [handle.cancel(), handle.cancel(force=True)] == [False, True]

    wait_until(lambda: cleaned and not tasks.length())
    assert (status(handle), len(leases), caplog.text) == ("cancelled", 1, "")
    assert not handle.cancel(force=True)


def test_force_by_id_reaches_a_running_message_and_leaves_nothing(queue, work, leases, client):
    queue.consumer(concurrency=2)(lambda message, lease: leases.append(lease) or spin())
    work(queue)
    running, waiting = queue.enqueue(1), queue.enqueue(2, delay="1h")
    wait_until(lambda: leases)

    assert asyncio.run(queue.acancel(running, force=True))
    assert queue.cancel(waiting, force=True)

    wait_until(lambda: not queue.length())
    assert not client.exists("{jobs}:wq1:notes", "{jobs}:wq1:cancelled", "{jobs}:wq1:delayed")


@pytest.mark.parametrize(
    ("of_queue", "of_task"),
    [
        ({"soft_timeout": 2, "timeout": 2}, {}),
        ({}, {"soft_timeout": 3, "timeout": 2}),
        ({"timeout": 2}, {"soft_timeout": 3}),
        ({"soft_timeout": 3}, {"timeout": 2}),
    ],
)
def test_a_soft_timeout_that_could_never_be_raised_is_refused(declare, of_queue, of_task):
    async def task(): ...

    def declare_and_run():
        tasks = declare(**of_queue)
        tasks.task(**of_task)(task)
        Worker(tasks)

    with pytest.raises(ConfigurationError, match=r"must be shorter than timeout \(2s\)"):
        declare_and_run()
