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

from tests.support import wait_until
from tests.support.proxy import Proxy
from tests.workers.redis.pools import begun, connect_the_loop, outcomes, producers_on, together
from workers import ConfigurationError, Queue, RedisUnavailableError, ReplyLostError, TaskQueue
from workers.redis import pool
from workers.redis.async_transport import AsyncTransport
from workers.redis.connection import Connection
from workers.redis.transport import Transport


@pytest.fixture
def queue(server):
    return Queue("q", int, url=server.url)


@pytest.fixture
def short_timeout(monkeypatch):
    monkeypatch.setattr(pool, "Connection", partial(Connection, timeout=0.5))


@pytest.fixture(params=["borrowing", "connected"])
def prepare(request, on_loop):
    """Readies `on_loop` to send to a URL on the pool's connection, or on one of its own."""

    def prepare(url):
        Queue("first", int, url=url).enqueue(0)  # it reads the eviction policy
        if request.param == "connected":
            on_loop(connect_the_loop(url))
        return Queue("q", int, url=url)

    return prepare


def stored(server):
    return {key.decode(): int(fields[b"data"]) for key, fields in server.client().xrange("q")}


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


def test_a_burst_shares_round_trips_and_each_call_gets_its_own_id(
    server, prepare, on_loop, monkeypatch
):
    queue, sizes, send, ask = prepare(server.url), [], Transport.send, AsyncTransport.ask
    monkeypatch.setattr(Transport, "send", lambda *a: sizes.append(len(a[1])) or send(*a))
    monkeypatch.setattr(AsyncTransport, "ask", lambda *a: sizes.append(len(a[1])) or ask(*a))

    ids = on_loop(together(map(queue.aenqueue, range(1500))))

    assert stored(server) == dict(zip(ids, range(1500), strict=True))
    assert sizes == [1000, 500]
    assert producers_on(server.client()) <= 2


def test_a_refusal_is_that_of_one_call_and_nothing_is_stored_twice(server, prepare, on_loop):
    queue, wrong = prepare(server.url), Queue("wrong", int, url=server.url)
    server.client().set("wrong", "text")
    # The server has no script yet, so each call with a dedup key is sent again.
    ways = [queue.aenqueue, wrong.aenqueue, lambda n: queue.aenqueue(n, dedup=str(n))]

    found = on_loop(together(ways[number % 3](number) for number in range(60)))

    assert {type(each) for each in found[1::3]} == {ConfigurationError}
    assert stored(server) == {found[number]: number for number in range(60) if number % 3 != 1}


def test_a_cancelled_call_harms_no_other_and_is_not_sent_if_it_waited(server, prepare, on_loop):
    queue = prepare(server.url)

    async def main():
        with server.frozen():
            tasks = await begun(map(queue.aenqueue, range(5)))
            tasks += await begun(map(queue.aenqueue, range(5, 10)))
            for number in 7, 3, 2, 1, 0:
                tasks.pop(number).cancel()
        return await asyncio.wait_for(asyncio.gather(*tasks), 10)

    ids = on_loop(main())

    assert [stored(server)[each] for each in ids] == [4, 5, 6, 8, 9]
    assert 7 not in stored(server).values()


def test_an_app_that_cancels_the_sender_strands_no_call(server, prepare, on_loop):
    queue = prepare(server.url)

    async def main():
        with server.frozen():
            calls = await begun([queue.aenqueue(1)]) + await begun([queue.aenqueue(2)])
            (sender,) = asyncio.all_tasks() - {asyncio.current_task(), *calls}
            sender.cancel()
            await asyncio.wait([sender])
        return await asyncio.wait_for(together(calls), 10)

    under_way, waiting = on_loop(main())

    assert isinstance(under_way, ReplyLostError)
    assert stored(server)[waiting] == 2


def test_a_lost_reply_is_told_to_each_of_its_calls_and_none_is_sent_again(server, prepare, on_loop):
    with closing(Proxy(server.port)) as proxy:
        queue = prepare(proxy.url)
        proxy.lose_reply()
        errors = on_loop(together(map(queue.aenqueue, range(20))))

    assert {(type(each), len(each.__notes__)) for each in errors} == {(ReplyLostError, 1)}
    assert sorted(stored(server).values()) == list(range(20))


def test_a_hung_server_times_out_and_its_late_reply_answers_no_other_call(
    short_timeout, server, prepare, on_loop
):
    queue = prepare(server.url)

    async def main():
        with server.frozen():
            with pytest.raises(ReplyLostError, match="timed out"):
                await queue.aenqueue(1)
            (task,) = await begun([queue.aenqueue(2)])
        return await task

    message_id = on_loop(main())

    assert stored(server)[message_id] == 2


def test_a_loop_that_was_held_up_loses_no_reply(short_timeout, server, prepare, on_loop):
    queue = prepare(server.url)

    async def main():
        (task,) = await begun([queue.aenqueue(1)])
        time.sleep(0.6)
        return await task

    assert on_loop(main())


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


def test_a_connection_that_the_server_closed_is_replaced_off_the_loop(
    server, prepare, on_loop, monkeypatch
):
    queue = prepare(server.url)
    threads, connect = [], Transport.__init__

    def note_thread(transport, address, node, *timeouts, **login):
        if node[1] == server.port:
            threads.append(threading.current_thread())
        connect(transport, address, node, *timeouts, **login)

    monkeypatch.setattr(Transport, "__init__", note_thread)
    server.restart()

    assert on_loop(queue.aenqueue(1)) in stored(server)
    assert [each is threading.current_thread() for each in threads] == [False]
    server.stop()
    assert {type(each) for each in on_loop(together(map(queue.aenqueue, range(9))))} == {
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
    client = server.client()

    async def main():
        await connect_the_loop(server.url)
        client.client_pause(20_000, all=False)
        await begun(map(queue.aenqueue, range(4)))

    asyncio.run(main())
    client.client_unpause()
    ids = outcomes(map(queue.aenqueue, range(9)))

    assert [stored(server)[each] for each in ids] == list(range(9))
    wait_until(lambda: producers_on(client) == 1)
    assert caplog.text == ""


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
    async def one_by_one(numbers):
        return {await queue.aenqueue(number): number for number in numbers}

    def send(first):
        return asyncio.run(one_by_one(range(first, first + 50)))

    with ThreadPoolExecutor(12) as threads:
        sent = list(threads.map(send, range(0, 2400, 50)))

    assert stored(server) == {key: number for each in sent for key, number in each.items()}
    assert len(stored(server)) == 2400
    wait_until(lambda: producers_on(server.client()) <= pool.MAX_CONNECTIONS)


def test_each_call_of_a_round_trip_carries_its_own_context(server, queue):
    async def send(number):
        context.attach(baggage.set_baggage("n", str(number)))
        await queue.aenqueue(number)

    outcomes(map(send, range(20)))

    entries = [fields for _, fields in server.client().xrange("q")]
    assert {int(each[b"data"]): each[b"baggage"] for each in entries} == {
        number: b"n=%d" % number for number in range(20)
    }
