"""`current_lease`, progress and headers."""

import asyncio

import pytest

from tests.support import wait_until
from tests.support.tasks import double, leftovers
from tests.support.waiting import PATIENCE
from workers import Queue, TaskQueue, current_lease
from workers.testing import drain


def test_there_is_no_current_lease_outside_a_handler(declare):
    task = declare().task(name="look")(lambda: current_lease().id)

    for call in (current_lease, task):
        with pytest.raises(LookupError):
            call()


def test_a_consumer_has_a_current_lease_and_no_task(redis_url, flavoured_task):
    jobs, seen = Queue("jobs", dict), []

    @jobs.consumer()
    @flavoured_task
    def look(message, lease):
        seen.append((current_lease() is lease, lease.task, dict(lease.headers), lease.cancelled))

    jobs.enqueue({"task": "invoice", "args": {}})
    drain(jobs)

    assert seen == [(True, None, {}, False)]


def test_a_task_that_is_called_runs_under_its_callers_lease(declare):
    tasks = declare(concurrency=8)

    @tasks.task
    def inner() -> tuple[str, str]:
        return current_lease().task, current_lease().id

    @tasks.task
    async def outer() -> tuple[str, str]:
        await asyncio.sleep(0.001)
        return await asyncio.create_task(asyncio.to_thread(inner))

    handles = [(task.name, task.enqueue()) for task in [inner, outer] * 10]
    drain(tasks)

    assert all(handle.result(0) == (name, handle.id) for name, handle in handles)


def test_the_latest_progress_is_seen_while_the_task_runs(declare, work, held, go, leases):
    tasks = declare(visibility_timeout="1h", poll_interval="1h")
    handle = tasks.task(held).using(delay="1ms").enqueue()
    work(tasks)
    (lease,) = wait_until(lambda: leases)

    for value in ({"page": 1, "of": [], "by": {}, "id": 2**62 + 1}, 0):
        lease.progress(value)
        wait_until(lambda value=value: handle.state().progress == value, 5)

    lease.progress("the last")
    go.set()
    handle.result(PATIENCE)
    assert handle.state().progress == "the last"


def test_progress_does_not_wait_for_redis_and_is_not_sent_call_by_call(
    start_redis, work, held, leases
):
    server = start_redis()
    tasks = TaskQueue("jobs", url=server.url)
    handle = tasks.task(held).enqueue()
    work(tasks)
    (lease,) = wait_until(lambda: leases)

    with server.frozen():
        for done in range(5001):
            lease.progress(done)

    wait_until(lambda: handle.state().progress == 5000)
    assert server.client().info("stats")["total_commands_processed"] < 2500


def test_progress_is_taken_as_it_was_at_the_call(declare, work, held, leases):
    tasks, value = declare(), {"page": 1}
    handle = tasks.task(held).enqueue()
    work(tasks)

    wait_until(lambda: leases)[0].progress(value)
    value["page"] = 2

    assert wait_until(lambda: handle.state().progress) == {"page": 1}


@pytest.mark.parametrize("value", [object(), "x" * 66_000], ids=["not JSON", "too large"])
def test_a_bad_progress_is_refused_at_the_call(declare, value):
    tasks = declare()
    tasks.task(name="report")(lambda: current_lease().progress(value)).enqueue()

    with pytest.raises((TypeError, ValueError), match="progress"):
        drain(tasks)


def test_progress_leaves_nothing_behind_a_consumers_message(client, work, leases):
    jobs = Queue("jobs", int)

    @jobs.consumer()
    def report(number, lease):
        leases.append(lease)
        lease.progress(number)

    jobs.enqueue(1)
    worker = work(jobs)
    wait_until(lambda: jobs.length() == 0)
    leases[0].progress("after the end")

    assert worker.close(PATIENCE)
    assert leftovers(client) == []


def test_headers_travel_beside_data_through_delays_retries_and_follow_ups(client, flavoured_task):
    jobs, seen = Queue("jobs", int), []
    headers = {"tenant": "7", "data": "ü\n{}", "wq1.id": "", "traceparent": "mine"}

    @jobs.consumer(backoff=0)
    @flavoured_task
    def note(number, lease):
        assert lease.failures
        seen.append((number, dict(lease.headers)))
        if number == 1:
            lease.enqueue_on_ack(jobs, 4, headers={"own": "yes"})
            lease.enqueue_on_ack(jobs, 5)

    jobs.enqueue(1, headers=headers)
    jobs.enqueue(2, headers=headers, delay="1ms")
    jobs.enqueue_many([3], headers=headers)
    assert [fields[b"data"] for _, fields in client.xrange("jobs")] == [b"1", b"3"]
    drain(jobs, raise_errors=False)

    assert dict(seen) == {1: headers, 2: headers, 3: headers, 4: {"own": "yes"}, 5: {}}


@pytest.mark.parametrize(
    "headers",
    [{"a": 7}, {7: "a"}, "a=7", {str(n): "" for n in range(33)}, {"a": "é" * 4100}],
    ids=["a number", "a number as a name", "no mapping", "too many", "too large"],
)
def test_bad_headers_are_refused(declare, client, headers):
    with pytest.raises(ValueError, match="header"):
        Queue("mail", int).enqueue(1, headers=headers)
    with pytest.raises(ValueError, match="header"):
        declare().task(double).using(headers=headers).enqueue(1)
    assert client.keys() == []


def test_the_most_headers_are_accepted(declare):
    tasks, headers = declare(), {str(number): "x" * 230 for number in range(32)}
    task = tasks.task(name="echo")(lambda: dict(current_lease().headers))

    handle = task.using(headers=headers).enqueue()
    drain(tasks)

    assert handle.result(0) == headers
