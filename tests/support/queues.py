"""Fixtures for queues, tasks and workers in the test's own process."""

import asyncio
import functools
import threading

import pytest

from tests.support.letters import dead_ids
from tests.support.scene import Scene
from tests.support.waiting import PATIENCE
from tests.support.wire import GROUP
from workers import Queue, TaskQueue, Worker, current_lease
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
    return lambda: list(admin.dead_letters(dead_ids(admin), whole=True))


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


@pytest.fixture
def no_polling(monkeypatch):
    """Workers of this process poll only when something tells them to."""
    monkeypatch.setattr("workers.engine.source.poll_schedule._POLL_PERIOD", 3600)
    monkeypatch.setenv("WORKQUEUE_POLL_INTERVAL", "1h")
    monkeypatch.setenv("WORKQUEUE_VISIBILITY_TIMEOUT", "1h")


@pytest.fixture
def declare(redis_url):
    """Declare the task queue `jobs`. By default it keeps results and retries at once."""
    return functools.partial(TaskQueue, "jobs", keep_result="1h", backoff=0)


@pytest.fixture
def leases():
    """The lease of each run so far, for the handlers that note it."""
    return []


@pytest.fixture
def held(go, leases):
    """A function to make a task of. It notes its lease, and returns once `go` is set."""

    def held(number: int = 0) -> int:
        leases.append(current_lease())
        go.wait(PATIENCE)
        return number

    return held


@pytest.fixture(params=["sync", "async"])
def flavoured_task(request):
    """The same for a function that may run on the event loop, and takes keywords."""

    def as_async(function):
        @functools.wraps(function)
        async def wrapper(*arguments, **keywords):
            await asyncio.sleep(0)
            return function(*arguments, **keywords)

        return wrapper

    return as_async if request.param == "async" else lambda function: function


@pytest.fixture(params=["queue", "task"])
def stage(request, redis_url, client, no_polling):
    """`stage(**options)` gives a Scene. No worker polls unasked, so a lost wake-up shows."""
    return functools.partial(Scene, request.param, redis_url, client)


@pytest.fixture
def stage_queue(redis_url, client, no_polling):
    """The same, where the kind of queue makes no difference."""
    return functools.partial(Scene, "queue", redis_url, client)
