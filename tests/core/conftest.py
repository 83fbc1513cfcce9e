import asyncio
import functools
import threading

import pytest

from tests.support.waiting import PATIENCE
from tests.support.wire import GROUP
from workers import Queue, Worker
from workers.broker.inspect.admin import Admin
from workers.redis.address import parse_address


@pytest.fixture
def queue(redis_url):
    """The queue `jobs`, of integers."""
    return Queue("jobs", int)


@pytest.fixture
def admin(redis_url):
    """An operator's view of `jobs`."""
    return Admin(parse_address(redis_url, True), "jobs", GROUP)


@pytest.fixture
def dead_letters(admin):
    return lambda: list(admin.dead_letters(admin.dead_ids(0, 100), whole=True))


@pytest.fixture
def go():
    """What a held handler waits for. It is set when the test ends, at the latest."""
    return threading.Event()


@pytest.fixture
def work(go, redis_url):
    """`work(queue)` starts a Worker in this process, and closes it after the test."""
    workers = []

    def start(queue):
        workers.append(Worker(queue))
        workers[-1].start()
        return workers[-1]

    yield start
    go.set()
    for worker in workers:
        worker.close(PATIENCE)
        assert worker.await_quiescent(PATIENCE), "a handler outlived its test"


@pytest.fixture(params=["sync", "async"])
def flavoured(request):
    """Leaves a function as it is, or turns it into an `async def` with the same signature."""
    return {"sync": lambda function: function, "async": _as_async}[request.param]


def _as_async(function):
    @functools.wraps(function)
    async def wrapper(*arguments):
        return await asyncio.to_thread(function, *arguments)

    return wrapper
