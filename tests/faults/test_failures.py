"""A handler that raises: back-off, the last attempt, and the way back from the dead letters."""

import asyncio
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import psutil
import pytest

from tests.faults.scenes import admin, consume, dead_letters, messages, numbered, wait_until_empty
from tests.support import wait_until
from tests.support.letters import clear_dead
from workers import Queue, TaskQueue, Worker, current_lease

FAILING = "if not released(): raise ValueError(f'attempt {lease.failures + 1}')"


@pytest.mark.parametrize(
    ("backoff", "delays"),
    [
        ("Backoff(0.1, cap=0.4, factor=3, jitter=0)", [0.1, 0.3, 0.4, 0.4, 0.4, 0.4, 0.4]),
        ("lambda failures: {1: '600ms', 2: 0.2}[failures]", [0.6, 0.2]),
    ],
    ids=["exponential and capped", "a function"],
)
def test_each_retry_waits_its_delay(fleet, queue, backoff, delays):
    attempts = len(delays) + 1
    consume(fleet, FAILING, f"backoff={backoff}, max_attempts={attempts}")
    queue.enqueue("m")
    fleet.start(visibility_timeout="10m")

    wait_until_empty(queue)  # which an uncapped delay, or the visibility timeout, would outlast

    runs = fleet.records("start")
    assert [run.failures for run in runs] == list(range(attempts))
    for (earlier, later), delay in zip(pairwise(runs), delays, strict=True):
        assert later.time - earlier.time >= delay


def test_what_failed_together_does_not_come_back_together(fleet, queue, db):
    consume(fleet, FAILING, "backoff=Backoff('10m')")
    queue.enqueue_many(numbered(30))
    fleet.start()

    wait_until(lambda: db.zcard("{q}:wq1:retries") == 30)

    due = [millis / 1000 for _, millis in db.zrange("{q}:wq1:retries", 0, -1, withscores=True)]
    assert due[-1] - due[0] > 60


def test_a_parked_message_keeps_everything_and_goes_back_once(fleet, server, queue):
    consume(fleet, FAILING, "backoff='50ms', max_attempts=3")
    payload = "caf\u00e9 \x00\r\n" * 500
    message_id = queue.enqueue(payload)
    fleet.start()
    wait_until_empty(queue)

    (letter,) = dead_letters(server.url)
    assert (letter.id, letter.data) == (message_id, payload.encode())
    assert (letter.failures, letter.crashes, letter.delivery) == (3, 0, 3)
    assert "max_attempts" in letter.reason
    assert "in handle" in letter.error
    assert "ValueError: attempt 3" in letter.error

    fleet.release()
    with ThreadPoolExecutor(8) as operators:
        found = operators.map(
            lambda _: clear_dead(admin(server.url), "retry", [message_id]), range(8)
        )
    assert [each for ids in found for each in ids] == [message_id]
    wait_until_empty(queue)
    assert [run.delivery for run in fleet.records("done")] == [4]
    assert dead_letters(server.url) == []


RUN_A_SUBPROCESS = {
    "def": """
        child = subprocess.Popen(["sleep", "60"])
        record("spawned", child=child.pid)
        raise RuntimeError(child.wait())
    """,
    "async def": """
        child = await asyncio.create_subprocess_exec("sleep", "60")
        record("spawned", child=child.pid)
        raise RuntimeError(await child.wait())
    """,
}


@pytest.mark.parametrize("kind", RUN_A_SUBPROCESS)
def test_a_signal_to_every_process_fails_no_message(fleet, server, queue, kind):
    body = "if not released():" + RUN_A_SUBPROCESS[kind]
    consume(fleet, body, "concurrency=48, max_attempts=1", kind)
    queue.enqueue_many(numbered(48))
    replica = fleet.start()
    spawned = fleet.wait_for("spawned", 48)
    fleet.release()

    for each in spawned:  # the worst order: some have been reaped before the worker is told
        os.kill(each.child, signal.SIGTERM)
    wait_until(lambda: not psutil.pid_exists(spawned[0].child))
    os.kill(spawned[0].pid, signal.SIGTERM)
    replica.stop()
    fleet.start()

    wait_until_empty(queue)
    assert dead_letters(server.url) == []
    assert messages(fleet.records("done", failures=0)) == sorted(numbered(48))


def test_a_raise_just_after_the_workers_own_signal_is_no_failure(fleet, server, queue):
    body = "if lease.delivery == 1: signal.raise_signal(signal.SIGTERM); raise ConnectionError"
    consume(fleet, body, "max_attempts=1")
    queue.enqueue("m")
    fleet.start()

    wait_until_empty(queue)

    assert [run.failures for run in fleet.records("done")] == [0]


def test_a_subprocess_that_fails_by_itself_fails_its_message(fleet, server, queue):
    consume(fleet, "subprocess.run(['false'], check=True)", "max_attempts=1, timeout='400ms'")
    queue.enqueue("m")
    fleet.start()

    (letter,) = wait_until(lambda: dead_letters(server.url))

    assert (letter.failures, letter.delivery) == (1, 1)
    assert "CalledProcessError" in letter.error


@pytest.mark.parametrize("in_bulk", [True, False])
def test_each_refused_follow_up_counts_and_the_steps_stay(server, queue, db, in_bulk):
    db.xadd("mail", {"data": "last"}, f"{2**64 - 1}-{2**64 - 1}")
    failures, steps = [], []

    @queue.consumer(max_attempts=4, backoff="10ms")
    def handle(message, lease):
        failures.append(lease.failures)
        lease.step("once", lambda: steps.append(lease.delivery))
        lease.enqueue_on_ack(Queue("mail", str, url=server.url), message)
        if not in_bulk:
            lease.progress(1)

    queue.enqueue("m")
    with Worker(queue):
        wait_until(lambda: queue.length() == 0 or len(failures) > 4)

    assert (failures, steps) == ([0, 1, 2, 3], [1])


@pytest.mark.parametrize(
    ("raised", "runs"),
    [
        ([ConnectionError()], 3),
        ([ConnectionResetError(), ExceptionGroup("inner", [ConnectionError()])], 3),
        ([ConnectionError(), ValueError()], 1),
    ],
    ids=["one", "nested", "with another kind"],
)
def test_retry_on_looks_inside_a_task_group(server, raised, runs):
    tasks, failures = TaskQueue("q", url=server.url), []

    async def fail(error):
        raise error

    @tasks.task(retry_on=ConnectionError, max_attempts=3, backoff="10ms")
    async def fetch() -> None:
        failures.append(current_lease().failures)
        async with asyncio.TaskGroup() as group:
            for error in raised:
                group.create_task(fail(error))

    fetch.enqueue()
    with Worker(tasks):
        wait_until_empty(tasks)

    assert failures == list(range(runs))
