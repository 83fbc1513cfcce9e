"""Queues that share a worker."""

import asyncio
import contextlib
import threading
import time
from contextvars import ContextVar

import pytest

from tests.support import stays, wait_until
from tests.support.tasks import failure
from tests.support.topologies import Cluster
from tests.support.waiting import PATIENCE
from workers import ConfigurationError, Pool, Queue, TaskQueue, Worker
from workers.broker.inspect.admin import Admin
from workers.redis.address import parse_address
from workers.testing import drain


@pytest.fixture
def ran():
    """The key of each message's queue, in the order of running."""
    return []


@pytest.fixture
def make(redis_url, ran):
    def make(key, handler=lambda message: None, url=None, group=None, **options):
        queue = Queue(key, int, url=url, group=group)
        queue.consumer(**options)(lambda message: ran.append(key) or handler(message))
        return queue

    return make


@pytest.fixture(params=["one server", "two servers", "two groups"])
def elsewhere(request, start_redis):
    """Options that keep a queue from being read together with the others, or none."""
    if request.param == "two servers":
        return {"url": start_redis().url}
    return {"group": "other"} if request.param == "two groups" else {}


def pause(url, key, paused=True):
    Admin(parse_address(url), key, "workqueue").set_paused(paused)


def is_resting(worker):
    return all(each.feed.fetcher.schedule.is_resting for each in worker._engine._queues)


@pytest.mark.quick
def test_queues_with_ready_messages_take_turns(make, work, ran, elsewhere):
    def slow(message):
        time.sleep(0.03)

    queues = [make("a", slow), make("b", slow), make("c", slow, **elsewhere)]
    for queue in queues:
        queue.enqueue_many(range(10))

    work(Pool("p", queues))

    wait_until(lambda: len(ran) == 30)
    assert all(ran[:18].count(key) >= 4 for key in "abc"), ran


def test_a_busy_queue_keeps_no_quiet_one_waiting(make, work, ran, elsewhere):
    busy = make("busy", lambda message: "quiet" in ran or (busy.enqueue(0) and None))
    quiet = make("quiet", **elsewhere)
    busy.enqueue_many(range(2000))
    work(Pool("p", [busy, quiet]))
    wait_until(lambda: len(ran) > 500)

    quiet.enqueue(1)

    wait_until(lambda: "quiet" in ran)


@pytest.mark.parametrize("gate", [None, lambda: True], ids=["plain", "gated"])
def test_strict_lets_the_earlier_queue_go_first(make, work, ran, gate):
    high = make("high", ready=gate)
    low = make("low", lambda message: None if message % 50 else high.enqueue(0) and None)
    low.enqueue_many(range(1, 201)), high.enqueue_many(range(300))

    work(Pool("p", [high, low], strict=True))

    wait_until(lambda: len(ran) == 504)
    assert ran == ["high"] * 300 + (["low"] * 50 + ["high"]) * 4


def test_the_slots_are_shared_and_the_queues_own_are_not_used(make, work, ran, go, elsewhere):
    def held(message):
        go.wait(PATIENCE)

    queues = [make("a", held, concurrency=10), make("b", held), make("c", held, **elsewhere)]
    for queue in queues:
        queue.enqueue_many(range(5))

    work(Pool("p", queues, concurrency=3))

    wait_until(lambda: len(ran) == 3)
    stays(lambda: len(ran) == 3, 0.3)
    go.set()
    wait_until(lambda: len(ran) == 15)


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("hold", ["pause", "gate", "hung gate", "rate", "max_running", "refusal"])
def test_one_that_is_held_back_holds_up_no_other(
    make, work, ran, go, redis_url, client, hold, strict
):
    options = {
        "gate": {"ready": go.is_set, "poll_interval": "50ms"},
        "hung gate": {"ready": lambda: go.wait(PATIENCE)},
        "rate": {"rate": "1/h"},
        "max_running": {"max_running": 1},
    }
    first = make("first", lambda message: go.wait(PATIENCE), **options.get(hold, {}))
    second = make("second")
    pause(redis_url, "first", hold == "pause")
    work(Pool("p", [first, second], concurrency=2, strict=strict))
    if hold == "refusal":
        client.set("first", "no stream")
    else:
        first.enqueue_many(range(3))

    for count in 1, 2, 3:
        second.enqueue_many(range(20))
        wait_until(lambda count=count: ran.count("second") == 20 * count)

    assert ran.count("first") <= (hold in ("rate", "max_running"))
    go.set()
    if hold == "refusal":
        client.delete("first")
        first.enqueue_many(range(3))
    pause(redis_url, "first", False)
    wait_until(lambda: ran.count("first") == (1 if hold == "rate" else 3))


def test_a_slow_gate_gets_its_turn_in_a_full_pool(make, work, ran):
    busy = make("busy", lambda message: "gated" in ran or (busy.enqueue(0) and time.sleep(0.03)))
    gated = make("gated", ready=lambda: time.sleep(0.1) or True)
    busy.enqueue_many(range(5)), gated.enqueue(1)

    work(Pool("p", [busy, gated], concurrency=2))

    wait_until(lambda: "gated" in ran)


@pytest.mark.parametrize("limit", [{}, {"max_running": 5}, {"ordered": True}])
def test_each_kind_of_message_wakes_it_with_no_polling(make, work, ran, no_polling, limit):
    plain, other = make("plain"), make("other", **limit)
    work(Pool("p", [plain, other]))

    for options in ({}, {"partition": "x"}, {"priority": 5}, {"delay": "50ms"}) * 2:
        for queue in plain, other:
            ran.clear()
            queue.enqueue(1, **options)
            wait_until(lambda queue=queue: ran == [queue.key])


@pytest.mark.parametrize("news", ["message", "far delay", "lost lease", "flush"])
def test_a_resting_queue_misses_nothing(make, work, ran, client, news):
    options = {"visibility_timeout": 1, "poll_interval": "100ms"}
    queues = [make(key, **options) for key in "abc"]
    worker = work(Pool("p", queues))
    wait_until(lambda: is_resting(worker))

    if news == "flush":
        client.flushall()
    if news == "lost lease":
        with client.pipeline() as at_once:
            at_once.xadd("b", {"data": "1"}).xreadgroup("workqueue", "gone", {"b": ">"}).execute()
    else:
        queues[1].enqueue(1, delay="1600ms" if news == "far delay" else None)

    wait_until(lambda: ran == ["b"])
    wait_until(lambda: is_resting(worker))


def test_resting_queues_keep_their_bells_and_are_not_polled(make, work, client, monkeypatch):
    monkeypatch.setattr("workers.engine.dispatch.rest._BETWEEN_KEEPING_BELLS", 0)
    queues = [make(key, visibility_timeout=1, poll_interval="50ms") for key in "ab"]
    worker = work(Pool("p", queues))
    wait_until(lambda: is_resting(worker))
    client.delete("{a}:wq1:swept", "{a}:wq1:bell:alarm")

    client.expire("{a}:wq1:bell:any", 30)

    wait_until(lambda: client.ttl("{a}:wq1:bell:any") > 30)
    stays(lambda: not client.exists("{a}:wq1:swept", "{a}:wq1:bell:alarm"), 0.6)


def test_thirty_queues_take_two_connections_and_no_thread_each(make, work, ran, client):
    queues, threads = [make(f"q{number}") for number in range(30)], threading.active_count()
    worker = work(Pool("p", queues))

    for queue in queues:
        queue.enqueue(1)

    wait_until(lambda: len(ran) == 30)
    assert [each["name"] for each in client.client_list()].count(worker._engine.name) == 2
    assert threading.active_count() - threads < 10


def test_on_cluster_it_connects_for_each_slot(make, work, ran, start_redis):
    cluster = Cluster(start_redis)
    url = f"redis+cluster://127.0.0.1:{cluster.masters[0].port}"
    queues = [make(key, url=url) for key in ("{x}:a", "{x}:b", "c", "d")]
    worker = work(Pool("p", queues, concurrency=2))

    for queue in queues:
        queue.enqueue_many(range(50)), queue.enqueue(0, delay="50ms")

    wait_until(lambda: len(ran) == 4 * 51)
    names = [each["name"] for node in cluster.masters for each in node.client().client_list()]
    assert names.count(worker._engine.name) == 2 * 3


def test_a_server_that_is_down_holds_up_no_other(make, work, ran, start_redis):
    server = start_redis()
    near, far = make("near"), make("far", url=server.url)
    work(Pool("p", [far, near], strict=True))

    server.kill()
    near.enqueue_many(range(100))

    wait_until(lambda: len(ran) == 100)


def test_each_queue_keeps_its_lifespan_and_its_kind_of_handler(redis_url):
    events, tenant = [], ContextVar("tenant", default=None)

    @contextlib.contextmanager
    def failing():
        tenant.set("sync")
        yield "first"
        events.append("left first")
        raise KeyError

    @contextlib.asynccontextmanager
    async def opened():
        yield "second"
        events.append("left second")

    async def on_the_loop(message, lease):
        await asyncio.sleep(0)
        events.append((lease.resources, tenant.get()))

    first, second = Queue("first", int), Queue("second", int)
    first.consumer(lifespan=failing)(
        lambda _, lease: events.append((lease.resources, tenant.get()))
    )
    second.consumer(lifespan=opened)(on_the_loop)
    first.enqueue(1), second.enqueue(1)

    drain(Pool("p", [second, first]))

    assert set(events[:2]) == {("first", "sync"), ("second", None)}
    assert events[2:] == ["left first", "left second"]


def test_a_lifespan_that_fails_leaves_those_before_it(make):
    left = []

    @contextlib.contextmanager
    def good():
        try:
            yield
        finally:
            left.append(True)

    pool = Pool("p", [make("a", lifespan=good), make("b", lifespan=lambda: 1 / 0)])

    with pytest.raises(ZeroDivisionError):
        Worker(pool).start()

    assert left == [True]


def test_a_wait_for_another_queue_of_the_pool_leaves_it_a_slot(redis_url, work):
    outer, inner = (TaskQueue(key, keep_result="1h", max_attempts=1) for key in ("a", "b"))
    part = inner.task(name="part")(lambda: 1)
    whole = outer.task(name="whole")(lambda: part.enqueue().result(PATIENCE))

    work(Pool("p", [outer, inner]))

    assert "would take this worker's last slot" in failure(whole.enqueue()).error


def test_a_worker_of_one_queue_narrows_its_pool(make, work, ran):
    first, second = make("a"), make("b")
    Pool("p", [first, "b"])
    first.enqueue(1), second.enqueue(1)

    work(second)

    wait_until(lambda: ran)
    stays(lambda: ran == ["b"], 0.2)


@pytest.mark.parametrize(
    ("arguments", "options", "error"),
    [
        (("", ["b"]), {}, "name must be text"),
        (("other", "b"), {}, "a list of queues"),
        (("other", []), {}, "a list of queues"),
        (("other", [1]), {}, "a list of queues"),
        (("other", ["b"]), {"concurrency": 0}, "concurrency: Input should be greater than 0"),
        (("other", ["b", "b"]), {}, "'b' is twice in the pool 'other'"),
        (("other", ["a"]), {}, "'a' is in the pool 'p' and in the pool 'other'"),
        (("p", ["b"]), {}, "already a pool named 'p'"),
    ],
)
def test_a_bad_declaration_is_refused(arguments, options, error):
    Pool("p", ["a"])

    with pytest.raises(ConfigurationError, match=error):
        Pool(*arguments, **options)
