"""Where two features meet."""

import asyncio
import contextlib
import functools
import math
import os
import signal
import sys
import time

import pytest
from pydantic import BaseModel, SecretStr

from tests.support import stays, wait_until
from workers import InvalidMessageError, Queue
from workers.api.client import client_of


def test_an_exit_in_a_child_task_is_the_handlers_failure(queue, work, dead_letters):
    async def leave():
        sys.exit(3)

    @queue.consumer(max_attempts=1)
    async def handle(message):
        if message == 1:
            await asyncio.gather(leave())

    queue.enqueue_many([1, 2])
    work(queue)

    wait_until(lambda: queue.length() == 0)
    (letter,) = dead_letters()
    assert (letter.data, "SystemExit" in letter.error) == (b"1", True)


def test_a_lifespan_that_fails_outlives_the_handler(queue, work, go, flavoured, caplog):
    events = []

    async def fail_once_started():
        await asyncio.to_thread(wait_until, lambda: events)
        raise RuntimeError("the listener died")

    @contextlib.asynccontextmanager
    async def lifespan():
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(fail_once_started())
                yield
        finally:
            events.append("left")

    def handle(message, lease):
        events.append("started")
        wait_until(lambda: lease.stopping)
        events.append("ended")

    queue.consumer(lifespan=lifespan)(flavoured(handle))
    queue.enqueue_many([1, 2])
    work(queue)

    wait_until(lambda: "the listener died" in caplog.text)
    assert (events, queue.length()) == (["started", "ended", "left"], 1)


def test_the_lifespan_outlives_an_async_gate(queue, work):
    events = []

    @contextlib.contextmanager
    def lifespan():
        yield
        events.append("left")

    async def gate():
        events.append("asked")
        await asyncio.sleep(0.3)
        events.append("answered")

    @queue.consumer(ready=gate, lifespan=lifespan, poll_interval="1h")
    async def handle(message): ...

    worker = work(queue)
    wait_until(lambda: events)

    assert worker.close(30)
    assert events == ["asked", "answered", "left"]


def test_a_slow_gate_neither_stops_nor_breaks_a_rate(queue, work):
    starts = []
    gate = lambda: time.sleep(0 if starts else 0.6) or True  # noqa: E731
    queue.consumer(ready=gate, rate="5/s", concurrency=5)(lambda _: starts.append(time.time()))
    queue.enqueue_many(range(10))
    work(queue)

    wait_until(lambda: len(starts) == 10)
    assert min(late - early for early, late in zip(starts, starts[5:], strict=False)) > 0.9


def test_a_paused_queue_with_a_rate_does_not_spin(queue, work, admin, client):
    def scripts():
        return client.info("commandstats")["cmdstat_evalsha"]["calls"]

    queue.consumer(rate="1/500ms")(lambda message: None)
    queue.enqueue(1)
    work(queue)
    wait_until(lambda: queue.length() == 0)
    admin.set_paused(True)
    client.persist("{jobs}:wq1:starts")
    before = scripts()

    stays(lambda: scripts() - before < 20, 1.5)


def test_a_busy_worker_starts_nothing_after_a_pause(queue, work, admin, go):
    seen = []
    queue.consumer()(lambda message: seen.append(message) or go.wait())
    work(queue)
    queue.enqueue_many([1, 2])
    wait_until(lambda: seen)

    admin.set_paused(True)
    go.set()

    stays(lambda: seen == [1], 0.5)
    admin.set_paused(False)
    wait_until(lambda: seen == [1, 2])


@pytest.mark.parametrize(
    "refusal",
    ["CONFIG SET min-replicas-to-write 1", "ACL SETUSER default -xreadgroup"],
    ids=["writes", "only reads"],
)
def test_a_server_that_keeps_refusing_is_one_outage(start_redis, work, caplog, refusal):
    server = start_redis()
    queue = Queue("jobs", int, url=server.url)
    queue.consumer()(lambda message: None)
    work(queue)

    client_of(queue).producer.call(tuple(refusal.split()))

    wait_until(lambda: "reconnecting" in caplog.text)
    stays(lambda: caplog.text.count("reconnecting") == 1, 1)


@pytest.mark.parametrize("finish", [asyncio.run, lambda coroutine: coroutine])
def test_a_sync_decorator_may_wrap_an_async_handler(queue, work, dead_letters, finish):
    async def handle(message):
        await asyncio.sleep(0)
        return 1 / message and None

    queue.consumer(max_attempts=1)(functools.wraps(handle)(lambda *given: finish(handle(*given))))
    queue.enqueue_many([1, 0])
    work(queue)

    wait_until(lambda: queue.length() == 0)
    (letter,) = dead_letters()
    assert (letter.data, "ZeroDivisionError" in letter.error) == (b"0", True)


class Login(BaseModel):
    password: SecretStr


@pytest.mark.parametrize(
    ("kind", "message", "cause"),
    [(dict, {"a": [math.nan]}, "nan"), (Login, Login(password="hunter2"), "asterisks")],
)
def test_what_json_would_lose_is_refused(redis_url, kind, message, cause):
    queue = Queue("jobs", kind)
    with pytest.raises(InvalidMessageError, match=cause):
        queue.enqueue(message)
    assert queue.length() == 0


@pytest.mark.slow
def test_who_blocks_the_loop_past_its_timeout_is_charged_alone(fleet, queue, dead_letters):
    fleet.write_app("""
        jobs = Queue("jobs", int)

        @jobs.consumer(concurrency=4, timeout="2s", max_attempts=1)
        async def handle(message, lease):
            if message == 3:
                time.sleep(60)
            await asyncio.sleep(0.5)
            record("done", message=message, failures=lease.failures)
    """)
    queue.enqueue_many(range(4))
    fleet.start()

    done = fleet.wait_for("done", 3)
    assert sorted((each.message, each.failures) for each in done) == [(0, 0), (1, 0), (2, 0)]
    assert [letter.data for letter in wait_until(dead_letters)] == [b"3"]


def test_one_broken_queue_holds_up_no_others_release(fleet, queue, client):
    fleet.write_app("""
        Queue("broken", int).consumer()(lambda message: None)
        Queue("jobs", int).consumer()(lambda message: record("start") or hold())
    """)
    queue.enqueue(1)
    replica = fleet.start(visibility_timeout="10m")
    replica.wait_for_log("ready: 2 worker")
    (first,) = fleet.wait_for("start")

    client.set("broken", "not a stream")
    os.kill(replica.workers("broken")[0], signal.SIGKILL)
    replica.wait_for_log("has the wrong type")
    os.kill(first.pid, signal.SIGKILL)

    assert fleet.wait_for("start", 2)[1].pid != first.pid
