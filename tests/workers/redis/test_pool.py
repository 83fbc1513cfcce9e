"""The connections and threads that a process shares among its callers."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from tests.support import wait_until
from tests.workers.redis.pools import begun, connect_the_loop, producers_on, together
from workers import Queue, RedisUnavailableError
from workers.broker.keys import keys_of
from workers.broker.pooled import Pooled
from workers.redis import pool
from workers.redis.address import parse_address
from workers.redis.connection import Connection


def occupy(server, threads, count):
    """Hold this many connections until as many values are pushed to `go`."""
    store = Pooled(parse_address(server.url), keys_of("q"))
    calls = [threads.submit(store.call, ("BLPOP", "go", 0)) for _ in range(count)]
    with server.client() as client:
        wait_until(lambda: client.info("clients")["blocked_clients"] == count)
    return calls


def test_a_burst_shares_a_few_connections(server):
    queue, together = Queue("q", int, url=server.url), threading.Barrier(300)

    def enqueue(number):
        together.wait()
        return queue.enqueue(number)

    with server.client() as client, ThreadPoolExecutor(300) as threads:
        client.client_pause(300)
        ids = list(threads.map(enqueue, range(300)))

        assert 1 < producers_on(client) <= pool.MAX_CONNECTIONS
        stored = {key.decode(): int(fields[b"data"]) for key, fields in client.xrange("q")}
        assert [stored[each] for each in ids] == list(range(300))


def test_spare_connections_are_closed_by_a_later_call_to_any_server(server, redis_url, monkeypatch):
    monkeypatch.setattr(pool, "_LONGEST_SPARE", 0.05)
    elsewhere = Queue("q", int)
    with server.client() as client:
        with ThreadPoolExecutor(5) as threads:
            occupy(server, threads, 5)
            assert producers_on(client) == 5
            client.rpush("go", *range(5))

        wait_until(lambda: elsewhere.enqueue(1) and producers_on(client) == 1)


def test_the_wait_for_a_connection_ends_and_sends_nothing(server, monkeypatch):
    monkeypatch.setattr(pool, "_LONGEST_WAIT", 0.05)
    queue = Queue("q", int, url=server.url)
    with server.client() as client:
        for _ in range(2):  # a wait that was given up costs no connection
            with ThreadPoolExecutor(pool.MAX_CONNECTIONS) as threads:
                occupy(server, threads, pool.MAX_CONNECTIONS)
                with pytest.raises(RedisUnavailableError, match="was not sent"):
                    queue.enqueue(1)
                client.rpush("go", *range(pool.MAX_CONNECTIONS))

    assert queue.length() == 0


def test_enqueueing_starts_no_thread(server):
    before = set(threading.enumerate())

    Queue("q", int, url=server.url).enqueue(1)

    assert set(threading.enumerate()) <= before


def test_a_hung_server_holds_up_no_other_servers_aenqueue(server, redis_url):
    hung, healthy = Queue("q", int, url=server.url), Queue("q", int)

    async def main():
        with server.frozen():
            stuck = [asyncio.create_task(hung.aenqueue(n)) for n in range(3 * pool.MAX_THREADS)]
            await asyncio.sleep(0)
            await healthy.aenqueue(1)
            assert not any(task.done() for task in stuck)
        await asyncio.gather(*stuck)

    asyncio.run(main())

    assert (healthy.length(), hung.length()) == (1, 3 * pool.MAX_THREADS)


@pytest.mark.parametrize("is_connected", [False, True])
def test_async_calls_wait_for_a_slow_server_and_not_for_a_hung_one(
    server, on_loop, monkeypatch, is_connected
):
    monkeypatch.setattr(pool, "_LONGEST_WAIT", 0.05)
    monkeypatch.setattr(pool, "Connection", partial(Connection, timeout=2))
    queue = Queue("q", int, url=server.url)
    if is_connected:
        on_loop(connect_the_loop(server.url))

    async def burst():
        under_way = await begun(map(queue.aenqueue, range(4)))
        return await together([*under_way, *map(queue.aenqueue, range(96))])

    with server.client() as client:
        client.client_pause(300)
    assert all(isinstance(outcome, str) for outcome in on_loop(burst()))

    with server.frozen():
        errors = on_loop(burst())

    assert all(isinstance(error, RedisUnavailableError) for error in errors)
    assert sum("was not sent" in str(error) for error in errors) == 96
