"""Declaring a queue, and its producer side."""

import asyncio
import json
import sys
from dataclasses import dataclass

import pytest
from pydantic import BaseModel

from tests.support import free_port, wait_until
from workers import (
    ConfigurationError,
    Decision,
    InvalidMessageError,
    Queue,
    RedisUnavailableError,
    Worker,
)


class Order(BaseModel):
    id: int


@dataclass
class Point:
    x: int
    y: int


def payloads(client, key="jobs"):
    return {entry.decode(): fields[b"data"] for entry, fields in client.xrange(key)}


@pytest.mark.parametrize(
    ("kind", "message", "stored"),
    [
        (Order, Order(id=1), b'{"id":1}'),
        (Point, Point(1, 2), b'{"x":1,"y":2}'),
        (dict, {"a": [1, None]}, b'{"a":[1,null]}'),
        (list[int], [1, 2], b"[1,2]"),
        (str, 'not "JSON" é', 'not "JSON" é'.encode()),
        (str, "", b""),
        (bytes, b"\x00\xff\r\n", b"\x00\xff\r\n"),
    ],
)
def test_a_message_is_stored_under_data_and_arrives_as_its_type(
    client, work, kind, message, stored
):
    queue, seen = Queue("jobs", kind), []
    queue.consumer()(lambda message: seen.append(message))

    message_id = queue.enqueue(message)
    assert client.xrange("jobs") == [(message_id.encode(), {b"data": stored})]

    work(queue)
    assert wait_until(lambda: seen) == [message]


def test_enqueue_many_keeps_the_order_and_returns_each_id(queue, client):
    ids = queue.enqueue_many(number for number in range(2500))

    assert list(payloads(client).items()) == [(id, b"%d" % n) for n, id in enumerate(ids)]
    assert queue.length() == 2500
    assert queue.enqueue_many([]) == []


def test_the_async_verbs_do_the_same_from_one_event_loop_after_another(queue, client):
    first = asyncio.run(queue.aenqueue(1))
    second, third = asyncio.run(queue.aenqueue_many([2, 3]))

    assert payloads(client) == {first: b"1", second: b"2", third: b"3"}
    assert asyncio.run(queue.alength()) == 3


def test_aenqueue_leaves_the_event_loop_free_while_redis_is_silent(start_redis):
    server = start_redis()
    queue = Queue("jobs", int, url=server.url)

    async def enqueue_and_carry_on():
        with server.frozen():
            task = asyncio.create_task(queue.aenqueue(1))
            await asyncio.sleep(0.1)
            assert not task.done()
        return await task

    message_id = asyncio.run(enqueue_and_carry_on())
    assert payloads(server.client()) == {message_id: b"1"}


def test_a_message_of_the_wrong_type_is_refused_and_nothing_is_stored(redis_url):
    orders = Queue("orders", Order)

    with pytest.raises(InvalidMessageError, match="Order: id"):
        orders.enqueue({"id": "one"})
    with pytest.raises(InvalidMessageError):
        orders.enqueue_many([Order(id=1), "two"])
    assert orders.length() == 0


def test_declaring_needs_no_redis_and_first_use_names_the_server():
    port = free_port()
    queue = Queue("jobs", int, url=f"redis://:hunter2@127.0.0.1:{port}")
    queue.consumer()(lambda message: None)

    with pytest.raises(RedisUnavailableError, match=str(port)) as raised:
        queue.enqueue(1)
    assert "hunter2" not in str(raised.value)


def test_a_producer_connects_once(queue, client):
    queue.enqueue(0)
    before = client.info("stats")["total_connections_received"]

    for number in range(20):
        queue.enqueue(number)

    assert client.info("stats")["total_connections_received"] == before


def test_a_forked_producer_shares_no_connection_with_its_parent(fleet, client):
    fleet.write_app("""
        queue = Queue("jobs", int)
        queue.enqueue(0)
        child = os.fork()
        record("sent", ids={queue.enqueue(n): n for n in range(0 if child else 1, 600, 2)})
        os.wait() if child else os._exit(0)
    """)

    assert fleet.launch([sys.executable, "app.py"]).wait() == 0

    one, other = fleet.records("sent")
    stored = {id: json.loads(data) for id, data in payloads(client).items()}
    assert len(one.ids | other.ids) == 600
    assert (one.ids | other.ids).items() <= stored.items()


def test_queues_may_share_a_key_but_only_one_has_a_consumer(queue, work):
    seen, twin = [], Queue("jobs", int)
    queue.consumer()(lambda message: seen.append(message))

    with pytest.raises(ConfigurationError, match="already has a consumer"):
        twin.consumer()(lambda message: None)

    twin.enqueue(7)
    work(queue)
    assert wait_until(lambda: seen) == [7]


def test_the_decorator_returns_the_function_itself():
    def ship(order):
        return Decision.ACK

    assert Queue("orders", Order).consumer()(ship) is ship


@pytest.mark.parametrize("handler", [lambda: None, lambda a, b, c: None, lambda a: (yield)])
def test_a_handler_of_the_wrong_shape_is_refused_at_once(handler):
    with pytest.raises(ConfigurationError, match="a handler"):
        Queue("jobs", int).consumer()(handler)


@pytest.mark.parametrize(
    "option",
    [
        {"processes": 0},
        {"concurrency": -1},
        {"visibility_timeout": "soon"},
        {"poll_interval": 0},
        {"ready": True},
        {"lifespan": "pool"},
    ],
    ids=str,
)
def test_a_bad_option_is_refused_by_name(option):
    with pytest.raises(ConfigurationError, match=f"'jobs': {next(iter(option))}"):
        Queue("jobs", int).consumer(**option)(lambda message: None)


def test_a_worker_needs_a_consumer(queue):
    with pytest.raises(ConfigurationError, match="has no consumer"):
        Worker(queue).start()
