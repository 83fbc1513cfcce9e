"""Resources outlive handlers."""

import asyncio
import threading
from contextlib import asynccontextmanager, contextmanager

import pytest

from tests.support import stays, wait_until
from workers import Decision, Worker


@pytest.fixture
def events():
    return []


@pytest.fixture(params=["sync lifespan", "async lifespan"])
def lifespan(request, events):
    @contextmanager
    def pool():
        events.append("open")
        yield "the pool"
        events.append("close")

    @asynccontextmanager
    async def async_pool():
        with pool() as resources:
            await asyncio.sleep(0)
            yield resources

    return pool if request.param == "sync lifespan" else async_pool


def test_it_is_entered_once_and_yields_the_resources(queue, work, events, lifespan, flavoured):
    queue.consumer(lifespan=lifespan, concurrency=3)(
        flavoured(lambda message, lease: events.append(lease.resources))
    )
    queue.enqueue_many(range(5))
    assert not events

    worker = work(queue)
    wait_until(lambda: queue.length() == 0)

    assert worker.close()
    assert events == ["open", *["the pool"] * 5, "close"]


def test_it_is_left_only_after_the_last_handler_and_deferred_lease(
    queue, work, go, events, lifespan, flavoured
):
    leases = {}

    @queue.consumer(lifespan=lifespan, concurrency=2)
    @flavoured
    def handle(message, lease):
        leases[message] = lease
        return Decision.DEFERRED if message == 1 else go.wait()

    queue.enqueue_many([1, 2])
    worker = work(queue)
    wait_until(lambda: len(leases) == 2)

    assert not worker.close(0.1)
    assert events == ["open"]
    go.set()
    wait_until(lambda: queue.length() == 1)
    stays(lambda: events == ["open"], 0.3)
    leases[1].ack()
    wait_until(lambda: events == ["open", "close"])
    assert queue.length() == 0


def test_an_async_lifespan_shares_the_handlers_loop_and_ends_in_its_own_task(queue, work):
    loops, tasks = [], []

    @asynccontextmanager
    async def lifespan():
        tasks.append(asyncio.current_task())
        yield asyncio.get_running_loop()
        tasks.append(asyncio.current_task())

    @queue.consumer(lifespan=lifespan)
    async def handle(message, lease):
        loops.extend([lease.resources, asyncio.get_running_loop()])

    queue.enqueue(7)
    worker = work(queue)
    wait_until(lambda: loops)

    assert worker.close()
    assert loops[0] is loops[1]
    assert tasks[0] is tasks[1]


def test_a_sync_lifespan_is_left_on_the_thread_that_entered_it(queue, work, flavoured):
    threads = []

    @contextmanager
    def lifespan():
        threads.append(threading.get_ident())
        yield
        threads.append(threading.get_ident())

    queue.consumer(lifespan=lifespan)(flavoured(lambda message: None))

    assert work(queue).close()
    assert threads[0] == threads[1]


def test_acks_reach_redis_before_it_is_left(queue, work, go):
    lengths, started = [], threading.Event()

    @contextmanager
    def lifespan():
        yield
        lengths.append(queue.length())

    queue.consumer(lifespan=lifespan)(lambda message: started.set() or go.wait())
    queue.enqueue(7)
    worker = work(queue)
    wait_until(started.is_set)
    assert not worker.await_quiescent(0)

    go.set()

    assert worker.close()
    assert lengths == [0]


def test_one_that_cannot_open_fails_the_start_and_claims_nothing(queue, admin, flavoured):
    def lifespan():
        raise OSError("the database is away")

    queue.consumer(lifespan=lifespan)(flavoured(lambda message: None))
    queue.enqueue(7)

    with pytest.raises(Exception, match="the database is away"):
        Worker(queue).start()

    assert admin.stats().ready == 1


def test_one_that_fails_to_close_is_logged_and_the_worker_still_leaves(queue, work, admin, caplog):
    @contextmanager
    def lifespan():
        yield
        raise OSError("the pool would not close")

    queue.consumer(lifespan=lifespan)(lambda message: None)

    work(queue).close()

    assert "the pool would not close" in caplog.text
    assert admin.roster().workers == []
