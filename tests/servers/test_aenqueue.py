"""Awaited enqueues, which share round trips and never block the event loop."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import pytest
from opentelemetry import baggage, context
from pydantic import AfterValidator, BaseModel

from tests.servers.pools import outcomes, producers_on
from tests.support import wait_until
from tests.support.proxy import Proxy
from workers import ConfigurationError, Queue, RedisUnavailableError, ReplyLostError, TaskQueue
from workers.redis import pool
from workers.redis.async_calls import MAX_ROUND_TRIPS
from workers.redis.connection import Connection
from workers.redis.transport import Transport


@pytest.fixture
def queue(server):
    return connected(Queue("q", int, url=server.url), server)


@pytest.fixture
def short_timeout(monkeypatch):
    monkeypatch.setattr(pool, "Connection", partial(Connection, timeout=0.5))


def connected(queue, server):
    """Open a connection for each round trip."""

    async def lengths():
        await asyncio.gather(*(queue.alength() for _ in range(MAX_ROUND_TRIPS)))

    def is_connected():
        client.client_pause(30)
        asyncio.run(lengths())
        return producers_on(client) >= MAX_ROUND_TRIPS

    with server.client() as client:
        wait_until(is_connected)
    Queue("first", int, url=queue._client.spec.url).enqueue(0)  # it reads the eviction policy
    return queue


def stored(server):
    return {key.decode(): int(fields[b"data"]) for key, fields in server.client().xrange("q")}


async def begun(calls):
    tasks = list(map(asyncio.create_task, calls))
    await asyncio.sleep(0)
    return tasks


def test_an_enqueue_does_not_wait_for_the_threads_of_other_async_calls(server, queue):
    task = TaskQueue("tasks", url=server.url).task(name="nothing")(lambda: None)
    over, offload = threading.Event(), queue._client.producer.offload

    async def main():
        await begun(offload(over.wait) for _ in range(pool.MAX_THREADS))
        try:
            async with asyncio.timeout(10):
                await queue.aenqueue(1)
                await queue.prepare(2).aenqueue()
                return await queue.aenqueue(3, delay=60), await task.aenqueue()
        finally:
            over.set()

    delayed, handle = asyncio.run(main())

    assert list(stored(server).values()) == [1, 2]
    assert (queue.cancel(delayed), handle.state().status) == (True, "pending")


@pytest.mark.parametrize("kind", ["model", "dataclass", "task"])
def test_the_apps_own_validation_does_not_run_on_the_loop(server, kind):
    """It may block, and Django's ORM refuses to run there."""
    threads = []

    def note(value):
        threads.append(threading.current_thread())
        return value

    class Model(BaseModel):
        metadata: list[Annotated[int, AfterValidator(note)]]

    @dataclass
    class Plain:
        __post_init__ = note

    @TaskQueue("tasks", url=server.url).task(name="task")
    def task(model: Model): ...

    message = Plain() if kind == "dataclass" else Model(metadata=[1])
    target = task if kind == "task" else Queue("q", type(message), url=server.url)
    threads.clear()
    asyncio.run(target.aenqueue(message))

    assert threads
    assert threading.current_thread() not in threads


def test_a_burst_shares_round_trips_and_each_call_gets_its_own_id(server, queue, monkeypatch):
    sizes, send = [], Transport.send
    monkeypatch.setattr(Transport, "send", lambda *a: sizes.append(len(a[1])) or send(*a))

    ids = outcomes(map(queue.aenqueue, range(1504)))

    assert stored(server) == dict(zip(ids, range(1504), strict=True))
    assert sorted(sizes) == [1, 1, 1, 1, 500, 1000]
    assert producers_on(server.client()) == MAX_ROUND_TRIPS


def test_a_refusal_is_that_of_one_call_and_nothing_is_stored_twice(server, queue):
    wrong = Queue("wrong", int, url=server.url)
    server.client().set("wrong", "text")
    # The server has no script yet, so each call with a dedup key is sent again.
    ways = [queue.aenqueue, wrong.aenqueue, lambda n: queue.aenqueue(n, dedup=str(n))]

    found = outcomes(ways[number % 3](number) for number in range(60))

    assert {type(each) for each in found[1::3]} == {ConfigurationError}
    assert stored(server) == {found[number]: number for number in range(60) if number % 3 != 1}


def test_a_cancelled_call_harms_no_other_and_is_not_sent_if_it_waited(server, queue):
    async def main():
        with server.frozen():
            tasks = await begun(map(queue.aenqueue, range(10)))
            for number in 7, *reversed(range(MAX_ROUND_TRIPS)):
                tasks.pop(number).cancel()
        return await asyncio.wait_for(asyncio.gather(*tasks), 10)

    ids = asyncio.run(main())

    assert [stored(server)[each] for each in ids] == [4, 5, 6, 8, 9]
    assert 7 not in stored(server).values()


def test_a_lost_reply_is_told_to_each_of_its_calls_and_none_is_sent_again(server):
    with closing(Proxy(server.port)) as proxy:
        queue = connected(Queue("q", int, url=proxy.url), server)
        proxy.lose_reply(containing=b"\r\n$")  # only a shared round trip has a second id
        found = outcomes(map(queue.aenqueue, range(20)))

    errors = found[MAX_ROUND_TRIPS:]
    assert {(type(each), len(each.__notes__)) for each in errors} == {(ReplyLostError, 1)}
    assert sorted(stored(server).values()) == list(range(20))


def test_a_hung_server_times_out_and_its_late_reply_answers_no_other_call(short_timeout, server):
    queue = connected(Queue("q", int, url=server.url), server)

    async def main():
        with server.frozen():
            with pytest.raises(ReplyLostError, match="timed out"):
                await queue.aenqueue(1)
            (task,) = await begun([queue.aenqueue(2)])
        return await task

    message_id = asyncio.run(main())

    assert stored(server)[message_id] == 2


def test_a_loop_that_was_held_up_loses_no_reply(short_timeout, queue):
    async def main():
        (task,) = await begun([queue.aenqueue(1)])
        time.sleep(0.6)
        return await task

    assert asyncio.run(main())


def test_a_message_that_fills_the_socket_leaves_the_loop_free(server, monkeypatch):
    monkeypatch.setenv("WORKQUEUE_MAX_PAYLOAD_SIZE", "30000000")
    queue, payload = Queue("q", bytes, url=server.url), bytes(range(256)) * 80_000
    queue.length()

    async def main():
        with server.frozen():
            (task,) = await begun([queue.aenqueue(payload)])
        await task

    asyncio.run(main())

    assert [each[b"data"] == payload for _, each in server.client().xrange("q")] == [True]


def test_a_connection_that_the_server_closed_is_replaced_off_the_loop(server, queue, monkeypatch):
    threads, connect = [], Transport.__init__

    def note_thread(transport, address, node, *timeouts, **login):
        if node[1] == server.port:
            threads.append(threading.current_thread())
        connect(transport, address, node, *timeouts, **login)

    monkeypatch.setattr(Transport, "__init__", note_thread)
    server.restart()

    assert asyncio.run(queue.aenqueue(1)) in stored(server)
    assert [each is threading.current_thread() for each in threads] == [False]
    server.stop()
    assert {type(each) for each in outcomes(map(queue.aenqueue, range(9)))} == {
        RedisUnavailableError
    }


@pytest.mark.parametrize("limit", [1, 4])
def test_a_sync_call_on_the_loop_finds_a_connection(server, monkeypatch, limit):
    monkeypatch.setattr(pool, "MAX_CONNECTIONS", limit)
    queue = Queue("q", int, url=server.url)
    server.client().client_pause(100)
    outcomes(map(queue.aenqueue, range(4)))

    async def main():
        tasks = await begun(map(queue.aenqueue, range(4)))
        queue.enqueue(4)
        await asyncio.gather(*tasks)

    asyncio.run(main())

    assert queue.length() == 9


def test_loops_that_end_in_the_middle_of_a_round_trip_cost_no_connection(server, queue, caplog):
    with server.frozen():
        asyncio.run(begun(map(queue.aenqueue, range(MAX_ROUND_TRIPS))))

    ids = outcomes(map(queue.aenqueue, range(9)))

    assert [stored(server)[each] for each in ids] == list(range(9))
    assert (producers_on(server.client()), caplog.text) == (MAX_ROUND_TRIPS, "")


def test_with_no_thread_to_be_had_a_message_is_stored_once(server, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    queue = Queue("q", int, url=server.url)
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse)
        first = asyncio.run(queue.aenqueue(1))
    second = asyncio.run(queue.aenqueue(2))

    assert stored(server) == {first: 1, second: 2}


def test_the_loops_of_many_threads_share_the_pool(server, queue):
    def send(first):
        numbers = range(first, first + 50)
        return dict(zip(outcomes(map(queue.aenqueue, numbers)), numbers, strict=True))

    with ThreadPoolExecutor(12) as threads:
        sent = list(threads.map(send, range(0, 2400, 50)))

    assert stored(server) == {key: number for each in sent for key, number in each.items()}
    assert len(stored(server)) == 2400
    assert producers_on(server.client()) <= pool.MAX_CONNECTIONS


def test_each_call_of_a_round_trip_carries_its_own_context(server, queue):
    async def send(number):
        context.attach(baggage.set_baggage("n", str(number)))
        await queue.aenqueue(number)

    outcomes(map(send, range(20)))

    entries = [fields for _, fields in server.client().xrange("q")]
    assert {int(each[b"data"]): each[b"baggage"] for each in entries} == {
        number: b"n=%d" % number for number in range(20)
    }
