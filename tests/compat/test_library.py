"""A program that uses every released name of `workers` and `supervisor`, by keyword."""

import asyncio
import sys
import threading
from contextlib import asynccontextmanager, closing, contextmanager
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

import pytest
from pydantic import BaseModel

import workers
from tests.support import wait_until
from tests.support.proxy import Proxy
from workers import (
    Backoff,
    ConfigurationError,
    Decision,
    InvalidMessageError,
    Lease,
    Queue,
    RedisFullError,
    RedisUnavailableError,
    ReplyLostError,
    Worker,
    WorkqueueError,
)
from workers.testing import drain

LATE = datetime(2200, 1, 1, tzinfo=UTC)
ERRORS = {
    ConfigurationError: ValueError,
    InvalidMessageError: ValueError,
    RedisUnavailableError: ConnectionError,
    ReplyLostError: RedisUnavailableError,
    RedisFullError: Exception,
}


class Order(BaseModel):
    id: int


def test_the_names_are_exported_and_errors_keep_their_bases():
    released = (Backoff, Decision, Lease, Queue, Worker, WorkqueueError, *ERRORS)
    assert {each.__name__ for each in released} <= set(workers.__all__)
    for error, base in ERRORS.items():
        assert issubclass(error, base) and issubclass(error, WorkqueueError)
    assert [Decision(value) for value in ("ack", "retry", "deferred")] == [
        Decision.ACK,
        Decision.RETRY,
        Decision.DEFERRED,
    ]


def test_backoff():
    policy = Backoff(initial="2s", cap=timedelta(seconds=10), factor=3, jitter=0)
    assert [policy(failures=count) for count in (1, 2, 3)] == [2, 6, 10]
    assert 0.75 <= Backoff()(1) <= 1 and 450 <= Backoff()(99) <= 600


@pytest.mark.parametrize("prefix", ["", "a"], ids=["sync", "async"])
def test_producing(client, redis_url, monkeypatch, prefix):
    monkeypatch.delenv("WORKQUEUE_REDIS_URL")
    orders = Queue[Order](key="orders", type=Order, group="shop", url=redis_url)

    def call(name, **arguments):
        result = getattr(orders, prefix + name)(**arguments)
        return asyncio.run(result) if prefix else result

    first = call("enqueue", message=Order(id=1), dedup="one", dedup_for="1h")
    assert call("enqueue", message=Order(id=9), dedup="one") == first
    batch = call("enqueue_many", messages=[Order(id=2), Order(id=3)])
    later = [
        call("enqueue", message=Order(id=4), delay="1h30m"),
        call("enqueue", message=Order(id=5), at=LATE),
        *call("enqueue_many", messages=[Order(id=6)], delay=timedelta(hours=1)),
        *call("enqueue_many", messages=[Order(id=7)], at=LATE),
    ]

    assert call("length") == 3
    stored = [(entry.decode(), fields[b"data"]) for entry, fields in client.xrange(orders.key)]
    assert stored == [(each, b'{"id":%d}' % n) for n, each in enumerate([first, *batch], start=1)]
    assert [call("cancel", message_id=each) for each in later * 2] == [True] * 4 + [False] * 4
    with pytest.raises(InvalidMessageError):
        call("enqueue", message="no order")


def test_the_errors_of_redis(start_redis):
    server = start_redis()
    with closing(Proxy(urlsplit(server.url).port)) as proxy, server.client() as client:
        orders = Queue("orders", str, url=proxy.url)
        orders.enqueue("first")
        proxy.lose_reply()
        with pytest.raises(ReplyLostError):
            orders.enqueue("unanswered")
        client.config_set("maxmemory", 1)
        with pytest.raises(RedisFullError):
            orders.enqueue("too much")
        with proxy.refusing(), pytest.raises(RedisUnavailableError):
            orders.enqueue("unsent")


def test_every_way_to_settle(client):
    orders, mail = Queue("orders", str, group="shop"), Queue("mail", str)
    runs = []

    @contextmanager
    def pool():
        yield "pool"

    def defer(lease):
        lease.bind_liveness(probe=lambda: True)
        threading.Timer(0.01, lease.ack).start()
        return Decision.DEFERRED

    def follow(lease):
        lease.enqueue_on_ack(queue=mail, message="now", dedup="once", dedup_for="1h")
        lease.enqueue_on_ack(mail, "twice", dedup="once")
        lease.enqueue_on_ack(mail, "soon", delay="1h")
        lease.enqueue_on_ack(mail, "late", at=LATE)

    # What the first run does, and the `failures` that each run sees.
    ways = {
        "none": (lambda lease: None, [0]),
        "true": (lambda lease: True, [0]),
        "ACK": (lambda lease: Decision.ACK, [0]),
        "false": (lambda lease: False, [0, 0]),
        "RETRY": (lambda lease: Decision.RETRY, [0, 0]),
        "retry": (lambda lease: lease.retry(), [0, 0]),
        "retry_after": (lambda lease: lease.retry_after(delay="10ms"), [0, 0]),
        "raise": (lambda lease: 1 / 0, [0, 1]),
        "reject": (lambda lease: lease.reject(reason="no"), [0]),
        "defer": (defer, [0]),
        "follow": (follow, [0]),
    }

    @orders.consumer(
        processes=1,
        concurrency=4,
        ready=lambda resources: resources == "pool",
        lifespan=pool,
        visibility_timeout="1s",
        poll_interval=0.05,
        backoff=Backoff("10ms"),
        max_attempts=2,
        max_crashes=5,
        max_running=3,
        rate="100/s",
    )
    def handle(way: str, lease: Lease[str]):
        runs.append((lease.id, lease.delivery, lease.failures))
        assert isinstance(lease, Lease)
        assert (lease.queue, lease.resources, lease.lost, lease.stopping) == (
            "orders",
            "pool",
            False,
            False,
        )
        return ways[way][0](lease) if lease.delivery == 1 else None

    ids = {way: orders.enqueue(way) for way in ways}
    with Worker(queue=orders):
        wait_until(lambda: orders.length() == 0)

    assert sorted(runs) == sorted(
        (ids[way], delivery, failures)
        for way, (_, seen) in ways.items()
        for delivery, failures in enumerate(seen, start=1)
    )
    assert client.zrange("{orders}:wq1:dead", 0, -1) == [ids["reject"].encode()]
    assert (mail.length(), client.zcard("{mail}:wq1:delayed")) == (1, 2)
    assert [group["name"] for group in client.xinfo_groups("orders")] == [b"shop"]


def test_an_async_consumer_with_a_timeout(client):
    orders, events = Queue("orders", Order), []

    @asynccontextmanager
    async def session():
        yield events.append("opened")
        events.append("closed")

    async def is_open():
        return True

    @orders.consumer(lifespan=session, ready=is_open, timeout="50ms", backoff=0, max_attempts=2)
    async def handle(order):
        events.append(order)
        await asyncio.sleep(60)

    orders.enqueue(Order(id=1))
    drain(orders, raise_errors=False)

    assert events == ["opened", Order(id=1), Order(id=1), "closed"]
    assert client.zcard("{orders}:wq1:dead") == 1


def test_schedules_and_the_verbs_of_a_worker(redis_url):
    ticks, seen = Queue("ticks", str), set()
    ticks.schedule(name="often", message="every", every="50ms", catch_up=False)
    ticks.schedule("each-second", "cron", cron="* * * * * *", tz="Europe/Rome", catch_up=True)
    ticks.consumer()(lambda tick: seen.add(tick))

    with closing(Worker(ticks)) as worker:
        worker.start()
        wait_until(lambda: seen == {"every", "cron"})
        assert worker.await_quiescent(timeout="20s") is True
        assert worker.close(timeout=20) is True


def test_a_supervisor_inside_a_program(fleet):
    fleet.write_app("""
        orders = Queue("orders", str)
        orders.consumer(processes=2)(lambda order: record("run", order=order))
    """)
    program = """
        from app import orders
        from supervisor import Supervisor

        with Supervisor(orders):
            orders.enqueue("first")
            while orders.length():
                time.sleep(0.01)
        supervisor = Supervisor(app="app")
        supervisor.start()
        orders.enqueue("second")
        while orders.length():
            time.sleep(0.01)
        answers = [supervisor.await_quiescent(timeout=20), supervisor.close(timeout=20)]
        record("end", answers=answers)
    """
    fleet.write_app(program, name="program")

    assert fleet.launch([sys.executable, "program.py"], app=None).wait() == 0

    (end,) = fleet.records("end", answers=[True, True])
    assert [run.order for run in fleet.records("run") if run.pid != end.pid] == ["first", "second"]
