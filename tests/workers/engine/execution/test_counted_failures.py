"""Failures that follow a settlement, and deferred leases that are never settled."""

import asyncio
import contextlib
import time
from itertools import pairwise

import pytest

from tests.faults.scenes import dead_letters, numbered
from tests.support import wait_until
from workers import Decision, Queue, Worker


@pytest.fixture
def queue(redis_url, monkeypatch):
    monkeypatch.setenv("WORKQUEUE_MAX_LEASE_AGE", "50ms")
    return Queue("q", str)


def run(queue, act, **options):
    """Let `act(lease)` handle one message to its end. Returns the time and failures of each run."""
    runs = []

    @queue.consumer(**options)
    async def handle(message, lease):
        runs.append((time.monotonic(), lease.failures))
        return await act(lease)

    queue.enqueue("m")
    with Worker(queue):
        wait_until(lambda: queue.length() == 0 or len(runs) > 5)
    return runs


def assert_parked_after_three(redis_url, runs, pause):
    assert [failures for _, failures in runs] == [0, 1, 2]
    assert all(later - earlier >= pause for (earlier, _), (later, _) in pairwise(runs))
    (letter,) = dead_letters(redis_url)
    assert letter.failures == 3
    return letter


def then_raise(settle):
    async def act(lease):
        settle(lease)
        raise ValueError("after settling")

    return act


@pytest.mark.parametrize(
    ("settle", "pause", "visibility_timeout"),
    [(lambda lease: lease.retry_after(0.1), 0.1, "1h"), (lambda lease: lease.retry(), 0.4, 0.4)],
    ids=["retry_after", "retry"],
)
def test_a_retry_then_a_raise_keeps_its_delay_and_counts(
    redis_url, queue, settle, pause, visibility_timeout
):
    options = {"max_attempts": 3, "backoff": "1h", "visibility_timeout": visibility_timeout}

    runs = run(queue, then_raise(settle), **options)

    assert "ValueError: after settling" in assert_parked_after_three(redis_url, runs, pause).error


def test_a_retry_then_a_timeout_counts(redis_url, queue):
    async def act(lease):
        lease.retry_after(0.05)
        await asyncio.sleep(60)

    runs = run(queue, act, max_attempts=3, backoff="1h", timeout="50ms")

    assert "timeout" in assert_parked_after_three(redis_url, runs, 0.05).error.lower()


def test_a_reject_then_a_raise_keeps_the_reason_and_the_traceback(redis_url, queue):
    assert len(run(queue, then_raise(lambda lease: lease.reject("no such user")))) == 1

    (letter,) = dead_letters(redis_url)
    assert letter.reason == "no such user"
    assert "in act" in letter.error
    assert "ValueError: after settling" in letter.error


def test_an_ack_then_a_raise_stays_an_ack(redis_url, queue):
    assert len(run(queue, then_raise(lambda lease: lease.ack()), max_attempts=1)) == 1

    assert dead_letters(redis_url) == []


def test_a_leak_is_a_failure_that_waits_for_the_backoff(redis_url, queue):
    async def leak(lease):
        return Decision.DEFERRED

    runs = run(queue, leak, max_attempts=3, backoff=lambda failures: 0.3)

    assert "leak" in assert_parked_after_three(redis_url, runs, 0.3).error


def test_leaking_messages_do_not_starve_the_rest(queue):
    queue.consumer(backoff="1h")(lambda message: message[-1] != "0" or Decision.DEFERRED)
    queue.enqueue_many(numbered(50))

    with Worker(queue):
        wait_until(lambda: queue.length() == 5)


def test_a_message_that_keeps_stopping_its_worker_is_counted_in_the_end(queue, redis_url):
    runs = []

    @contextlib.asynccontextmanager
    async def task_group():
        async with asyncio.TaskGroup() as group:
            yield group

    async def fail():
        raise ValueError("in the lifespan's group")

    @queue.consumer(lifespan=task_group, max_attempts=1)
    async def handle(message, lease):
        runs.append(lease.failures)
        try:
            await lease.resources.create_task(fail())
        finally:
            await asyncio.to_thread(wait_until, lambda: lease.stopping)

    queue.enqueue("m")
    for run_number in range(1, 7):
        assert queue.length() == 1
        with Worker(queue):
            wait_until(lambda expected=run_number: len(runs) == expected)

    assert runs == [0] * 6
    assert [letter.failures for letter in dead_letters(redis_url)] == [1]


def test_an_exception_of_megabytes_is_logged_and_stored_cut(queue, redis_url, caplog):
    async def act(lease):
        raise ValueError("x" * 10_000_000)

    run(queue, act, max_attempts=1)

    (letter,) = dead_letters(redis_url)
    assert "ValueError: xxx" in letter.error
    assert "9,99" in letter.error
    assert "characters cut]" in caplog.text
    assert len(caplog.text) < 50_000
