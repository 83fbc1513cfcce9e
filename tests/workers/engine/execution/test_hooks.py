"""`around`: context managers that are entered around each run."""

import asyncio
import threading
from contextlib import asynccontextmanager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from datetime import date

import pytest

from tests.support import wait_until
from tests.support.tasks import broken, double, failure, leftovers, reaches
from tests.support.waiting import PATIENCE
from workers import ConfigurationError, Queue, current_lease
from workers.testing import drain


@pytest.fixture
def events():
    return []


@pytest.fixture
def noting(events):
    """`noting(name)` is a hook that notes its entry, and its exit with any error's type."""

    def noting(name, is_async=False):
        @contextmanager
        def hook(message, lease):
            events.append(f"enter {name}")
            try:
                yield
            except BaseException as error:
                events.append(f"exit {name} with {type(error).__name__}")
                raise
            events.append(f"exit {name}")

        @asynccontextmanager
        async def async_hook(message, lease):
            with hook(message, lease):
                yield

        return async_hook if is_async else hook

    return noting


def test_the_first_hook_is_outermost_around_a_consumer(redis_url, flavoured_task, noting, events):
    jobs = Queue("jobs", int)
    jobs.consumer(around=[noting("a"), noting("b")])(flavoured_task(lambda n: events.append(n)))
    jobs.enqueue(7)

    drain(jobs)

    assert events == ["enter a", "enter b", 7, "exit b", "exit a"]


def test_sync_and_async_hooks_mix_around_an_async_task(declare, noting, events):
    tasks = declare(around=[noting("a"), noting("b", is_async=True), noting("c")])

    @tasks.task
    async def run():
        events.append("run")

    run.enqueue()
    drain(tasks)

    assert events == ["enter a", "enter b", "enter c", "run", "exit c", "exit b", "exit a"]


def test_a_hook_gets_the_decoded_arguments_by_name_and_the_lease(declare, flavoured_task, events):
    def hook(message, lease):
        return nullcontext(events.append((dict(message), lease.task, lease is current_lease())))

    tasks = declare(around=[hook])

    @tasks.task
    @flavoured_task
    def close(day: date, copies: int): ...

    close.enqueue(date(2030, 1, 2), copies=3)
    drain(tasks)

    assert events == [({"day": date(2030, 1, 2), "copies": 3}, "close", True)]


def test_a_hook_runs_on_the_handlers_own_thread_and_task(declare, events):
    tenant = ContextVar("tenant")

    def place():
        with suppress(RuntimeError):
            return id(asyncio.current_task())
        return threading.get_ident()

    @contextmanager
    def hook(message, lease):
        token = tenant.set((lease.headers["tenant"], place()))
        yield
        tenant.reset(token)

    tasks = declare(around=[hook], concurrency=4)

    @tasks.task
    def blocking(number: int) -> bool:
        return tenant.get() == (str(number), place())

    @tasks.task(timeout="1m")
    async def awaiting(number: int) -> bool:
        await asyncio.sleep(0.001)
        return blocking(number)

    handles = [
        task.using(headers={"tenant": str(number)}).enqueue(number)
        for number, task in enumerate([blocking, awaiting] * 10)
    ]
    drain(tasks)

    assert [each.result(0) for each in handles] == [True] * 20


def test_an_async_hook_is_refused_around_a_sync_handler(declare, noting):
    around = [noting("a", is_async=True)]

    with pytest.raises(ConfigurationError, match="async"):
        Queue("mail", int).consumer(around=around)(double)
    with pytest.raises(ConfigurationError, match="async"):
        declare(around=around).task(double)


def test_a_hook_that_turns_out_to_be_async_fails_a_sync_run(declare, noting, events):
    hook = noting("a", is_async=True)
    tasks = declare(around=[lambda message, lease: hook(message, lease)], max_attempts=1)
    handle = tasks.task(name="run")(lambda: events.append("run")).enqueue()

    drain(tasks, raise_errors=False)

    assert ("async" in failure(handle).error, events) == (True, [])


@pytest.mark.parametrize("when", ["entering", "leaving"])
def test_a_hooks_error_is_the_handlers(declare, flavoured_task, noting, events, when):
    @contextmanager
    def faulty(message, lease):
        if when == "leaving":
            yield
        raise OSError("no commit")

    tasks = declare(around=[noting("a"), faulty], retry_on=(KeyError,))
    handle = tasks.task(name="run")(flavoured_task(lambda: events.append("run"))).enqueue()

    drain(tasks, raise_errors=False)

    assert (failure(handle).failures, "no commit" in failure(handle).error) == (1, True)
    assert events == ["enter a", *["run"] * (when == "leaving"), "exit a with OSError"]


def test_a_hook_cannot_suppress_an_error(declare, flavoured_task, noting, events):
    tasks = declare(around=[noting("a"), lambda *_: suppress(KeyError)], max_attempts=1)
    handle = tasks.task(flavoured_task(broken)).enqueue()

    drain(tasks, raise_errors=False)

    assert "no such order" in failure(handle).error
    assert events == ["enter a", "exit a with KeyError"]


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("ending", ["failed", "cancelled"])
def test_hooks_see_a_timeout_or_a_cancel_and_cannot_suppress_it(
    declare, work, noting, events, is_async, ending
):
    tasks = declare(around=[lambda *_: suppress(BaseException), noting("a", is_async)])

    @tasks.task(timeout="50ms" if ending == "failed" else None, max_attempts=1)
    async def endless():
        await asyncio.sleep(2 * PATIENCE)

    handle = endless.enqueue()
    work(tasks)
    wait_until(lambda: events)
    if ending == "cancelled":
        handle.cancel()

    wait_until(lambda: tasks.length() == 0)
    reaches(handle, ending)
    assert events in (["enter a", f"exit a with {kind}Error"] for kind in ("Timeout", "Cancelled"))


def test_the_timeout_covers_a_hook_that_hangs(declare):
    @asynccontextmanager
    async def hangs(message, lease):
        yield
        await asyncio.sleep(2 * PATIENCE)

    tasks = declare(around=[hangs], timeout="50ms", max_attempts=1)

    @tasks.task
    async def quick(): ...

    handle = quick.enqueue()
    drain(tasks, raise_errors=False, timeout=5)

    assert "time" in failure(handle).error.lower()


def test_no_hook_is_entered_for_a_direct_call_or_an_unreadable_message(
    declare, client, noting, events
):
    tasks = declare(around=[noting("a")])
    client.xadd("jobs", {"data": "not JSON"})

    assert tasks.task(double)(1) == 2
    drain(tasks, raise_errors=False)

    assert (events, b"{jobs}:wq1:dead" in leftovers(client)) == ([], True)
