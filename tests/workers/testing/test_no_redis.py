"""`recorded` and `inline`. The URL of every test here leads nowhere."""

import asyncio
import threading
from contextlib import asynccontextmanager, contextmanager
from datetime import date

import pytest

from tests.support import free_port
from tests.support.tasks import broken, double, status
from workers import (
    ConfigurationError,
    Decision,
    InvalidMessageError,
    Join,
    Queue,
    SoftTimeoutError,
    TaskQueue,
    aenqueue_all,
    current_lease,
    enqueue_all,
)
from workers.testing import inline, recorded


@pytest.fixture(autouse=True)
def _no_server(monkeypatch):
    monkeypatch.setenv("WORKQUEUE_REDIS_URL", f"redis://127.0.0.1:{free_port()}")


@pytest.fixture
def tasks():
    return TaskQueue("jobs", keep_result="1h")


def test_every_way_to_enqueue_is_checked_and_listed(tasks, workqueue_recorded):
    task, days = tasks.task(priority=2)(double), Queue("days", date)
    day, call = date(2030, 1, 2), task.prepare(1)

    async def the_async_ways():
        await task.aenqueue(1), await call.aenqueue(), await aenqueue_all([call])
        await Join([call], then=call).aenqueue()
        await days.aenqueue(day), await days.aenqueue_many([day])

    handle = task.using(delay="1h", id="a").enqueue(number=1)
    call.enqueue(), enqueue_all([call]), Join([call], then=call).enqueue()
    asyncio.run(the_async_ways())
    days.enqueue_many([day], partition="p")
    with pytest.raises(InvalidMessageError):
        days.enqueue_many([day, "never"])

    first, *_, last = sent = workqueue_recorded
    assert [(each.queue, each.task, each.args, each.message) for each in sent] == [
        *[("jobs", "double", {"number": 1}, None)] * 8,
        *[("days", None, None, day)] * 3,
    ]
    assert first.options == {"delay": "1h", "id": "a", "priority": 2}
    assert (last.options, days.length(), status(handle)) == ({"partition": "p"}, 3, "pending")
    with pytest.raises(TimeoutError, match="no worker"):
        handle.result()
    assert (handle.cancel(), handle.cancel(), status(handle)) == (True, False, "cancelled")


def test_the_innermost_block_counts_for_all_threads(tasks):
    task = tasks.task(double)
    with inline():
        with recorded() as sent:
            (thread := threading.Thread(target=task.enqueue, args=[1])).start()
            thread.join()
        handle = task.enqueue(2)

    assert ([each.args for each in sent], handle.result()) == ([{"number": 1}], 4)


def test_it_runs_at_once_on_this_thread_and_through_the_codec(flavoured_task, workqueue_inline):
    events = []

    @contextmanager
    def lifespan():
        events.append("open")
        yield "pool"
        events.append("close")

    @contextmanager
    def hook(arguments, lease):
        events.append(arguments)
        yield

    def work(items) -> list:
        lease = current_lease()
        lease.progress("half")
        facts = lease.resources, lease.partition, lease.headers, lease.last_attempt
        return [items, lease.step("s", lambda: (1,)), threading.get_ident(), *facts]

    tasks = TaskQueue("jobs", keep_result="1h", lifespan=lifespan, around=[hook], rate="1/1h")
    task = tasks.task(max_running=1)(flavoured_task(work))

    handle = task.using(delay="1h", partition="p", headers={"a": "b"}).enqueue((1, 2))

    assert handle.result() == [[1, 2], [1], threading.get_ident(), "pool", "p", {"a": "b"}, True]
    assert (handle.state().progress, events) == ("half", ["open", {"items": [1, 2]}, "close"])
    with pytest.raises(LookupError):
        current_lease()


def test_what_would_fail_in_production_fails_here(tasks, workqueue_inline):
    async def slow():
        await asyncio.sleep(60)

    Queue("numbers", int).consumer()(lambda number: None)

    with pytest.raises(InvalidMessageError, match="result"):
        tasks.task(name="odd")(lambda: object()).enqueue()
    with pytest.raises(InvalidMessageError, match="validation"):
        Queue("numbers", dict).enqueue({})
    with pytest.raises(SoftTimeoutError):
        tasks.task(soft_timeout=0.01)(slow).enqueue()
    with pytest.raises(ConfigurationError, match="keep_result"):
        tasks.task(keep_result=None)(double).enqueue(1).result()
    with pytest.raises(ConfigurationError, match="no consumer"):
        Queue("unheard", int).enqueue(1)


def test_a_failure_is_reported_and_then_raised(flavoured_task, workqueue_inline):
    endings, states = [], []
    tasks = TaskQueue("jobs", on_end=flavoured_task(lambda each: endings.append(each)))
    good, bad = tasks.task(double), tasks.task(flavoured_task(broken))
    note = tasks.task(name="note", on_end=None)(lambda: states.append(current_lease().join))
    members = [bad.prepare(), good.using(headers={"a": "b"}).prepare(2)]

    with pytest.raises(KeyError, match="no such order"):
        Join(members, then=good.prepare(0), otherwise=note.prepare()).enqueue()

    failed, done = endings
    assert (failed.status, failed.failures, status(bad.handle(failed.id))) == (
        "failed",
        1,
        "failed",
    )
    assert "no such order" in failed.error
    assert (done.args, done.result, done.headers) == ({"number": 2}, 4, {"a": "b"})
    assert [(each.status, [*each.results()]) for each in states] == [("failed", [None, 4])]


def test_follow_ups_and_joins_run_after_an_ack_and_not_otherwise(tasks, workqueue_inline):
    seen, part = [], tasks.task(double)
    note = tasks.task(name="note")(lambda name: seen.append(name))
    total = tasks.task(name="total")(lambda: seen.append(sum(current_lease().join.results())))

    @tasks.task
    def split(retries):
        lease = current_lease()
        lease.enqueue_on_ack(note.prepare("after"))
        lease.enqueue_on_ack(Join(map(part.prepare, [1, 2]), then=total.prepare()))
        lease.step("send", lambda: note.enqueue("during").id)
        seen.append("returns")
        if retries:
            lease.retry_after(0)

    assert status(split.enqueue(retries=True)) == "pending"
    assert status(split.enqueue(retries=False)) == "succeeded"
    assert seen == [*["during", "returns"] * 2, "after", 6]


def test_duplicates_do_not_run(tasks, workqueue_inline):
    seen = []

    @tasks.task
    def once(name):
        seen.append(name)
        once.using(dedup="live").enqueue("nested") if name == "outer" else None

    for options in {"id": "a"}, {"dedup": "kept", "dedup_for": "1h"}, {"dedup": "freed"}:
        for _ in range(2):
            once.using(**options).enqueue(next(iter(options.values())))
    once.using(dedup="live").enqueue("outer")

    assert seen == ["a", "kept", "freed", "freed", "outer"]


def test_an_endless_chain_is_stopped(tasks, workqueue_inline):
    poll = tasks.task(name="poll")(lambda: current_lease().enqueue_on_ack(poll.prepare()))

    with pytest.raises(RecursionError, match="drain"):
        poll.enqueue()


def test_a_deferred_lease_goes_on_when_it_is_settled(workqueue_inline):
    first, second, leases, seen = Queue("first", int), Queue("second", int), [], []
    first.consumer()(lambda number, lease: leases.append(lease) or Decision.DEFERRED)
    second.consumer()(lambda number: seen.append(number))
    first.enqueue(1)

    leases[0].enqueue_on_ack(second, 2)
    assert (first.length(), seen) == (1, [])
    leases[0].ack()
    assert (first.length(), seen) == (0, [2])


def test_an_async_test_lends_its_loop_and_may_mix_both_kinds(workqueue_inline):
    @asynccontextmanager
    async def lifespan():
        yield id(asyncio.get_running_loop())

    tasks = TaskQueue("jobs", keep_result="1h", lifespan=lifespan)
    plain = tasks.task(name="plain")(
        lambda: [threading.get_ident(), bool(current_lease().resources)]
    )

    @tasks.task
    async def loops():
        return [id(asyncio.get_running_loop()), current_lease().resources]

    async def test():
        assert await (await loops.aenqueue()).aresult() == [id(asyncio.get_running_loop())] * 2
        assert (await plain.aenqueue()).result() == [threading.get_ident(), True]
        assert len(set(loops.enqueue().result())) == 1

    asyncio.run(test())
