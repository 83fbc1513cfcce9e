"""What workers in this process count."""

import asyncio
import time

import pytest

from tests.support import stays, wait_until
from tests.support.figures import admin_of, counts_of, rows_of
from tests.support.proxy import Proxy
from tests.support.scene import eventually
from tests.support.tasks import broken, double, send
from tests.support.topologies import Cluster
from tests.support.waiting import PATIENCE
from workers import Decision, Limit, Pool, Queue, TaskQueue, Worker, current_lease, enqueue_all
from workers.broker.server import acl
from workers.testing import drain

OPEN = "{jobs}:wq1:figures:open"


def run(*queues):
    drain(*queues, timeout=PATIENCE, raise_errors=False)


def test_each_run_counts_by_how_it_ended(client, admin, flavoured_task, monkeypatch):
    monkeypatch.setenv("WORKQUEUE_INVALID_TIMEOUT", "0")
    tasks = TaskQueue("jobs", backoff=0, max_attempts=3)

    def flaky():
        if current_lease().failures < 2:
            raise KeyError

    def patient():
        if current_lease().delivery == 1:
            current_lease().retry_after(0)

    def rejecting():
        current_lease().reject("no")

    for function in (flaky, patient, rejecting, broken):
        tasks.task(name=function.__name__)(flavoured_task(function)).enqueue()
    doubling = tasks.task(name="double")(flavoured_task(double))
    enqueue_all(map(doubling.prepare, range(500)))
    send(client, "double", number="many")
    send(client, "made up")
    client.xadd("jobs", {"data": '{"task":"double","args":{"number":1}}', "wq1.expires": 1})
    run(tasks)

    assert counts_of(admin) == {
        "double": {"succeeded": 500, "failed": 1},
        "flaky": {"succeeded": 1, "failed": 2},
        "patient": {"succeeded": 1, "retried": 1},
        "rejecting": {"failed": 1},
        "broken": {"failed": 3},
        "(unknown)": {"failed": 1},
    }
    rows = rows_of(admin)
    assert [rows[task]["failure_rate"] for task in ("flaky", "patient")] == [2 / 3, 0]
    assert rows["(unknown)"]["p50"] is None
    assert not client.exists(OPEN)


def test_times_are_those_of_the_runs_and_timeouts_are_told_apart(admin):
    tasks, took = TaskQueue("jobs", max_attempts=1, concurrency=8), []

    @tasks.task(name="nap")
    async def nap(seconds: float):
        began = time.monotonic()
        await asyncio.sleep(seconds)
        took.append(time.monotonic() - began)

    @tasks.task(name="late", timeout=0.05)
    async def late():
        await asyncio.sleep(PATIENCE)

    @tasks.task(name="soft", soft_timeout=0.05)
    def soft():
        wait_until(lambda: False)

    enqueue_all([*map(nap.prepare, [0.02, 0.02, 0.02, 0.8]), late.prepare(), soft.prepare()])
    run(tasks)

    rows = rows_of(admin)
    assert sorted(took)[1] * 0.95 <= rows["nap"]["p50"] < 0.76 <= rows["nap"]["p95"]
    assert rows["nap"]["total_time"] >= sum(took)
    for task in ("late", "soft"):
        assert counts_of(admin)[task] == {"failed": 1, "timed_out": 1}
        assert rows[task]["max"] >= 0.05


def test_a_run_is_counted_once_its_result_is_there_and_then_nothing_is_sent(
    declare, work, admin, client, monkeypatch
):
    monkeypatch.setattr("workers.features.figures.tally._LONGEST_OPEN", 0)
    tasks = declare()
    task = tasks.task(name="double")(double)
    work(tasks)

    for count in (1, 2, 3):
        task.enqueue(1).result(PATIENCE)
        assert counts_of(admin) == {"double": {"succeeded": count}}

    assert client.hlen(OPEN) == 1
    client.delete(OPEN)
    assert counts_of(admin) == {"double": {"succeeded": 2}}
    stays(lambda: not client.exists(OPEN), 1.2)


def test_a_cancelled_run_is_not_counted_and_a_callback_is(declare, work, admin, held, go, leases):
    tasks = declare(on_end=lambda ending: None)
    handle = tasks.task(name="held")(held).enqueue()
    work(tasks)
    lease = wait_until(lambda: leases)[0]

    handle.cancel()
    wait_until(lambda: lease.cancelled)
    go.set()

    eventually(lambda: counts_of(admin), {"on_end:held": {"succeeded": 1}})


def test_an_ack_that_redis_refuses_is_a_failure(client, admin):
    tasks, spoilt = TaskQueue("jobs", max_attempts=1), Queue("spoilt", int)
    client.set("spoilt", "no stream")

    @tasks.task(name="chained")
    def chained():
        current_lease().enqueue_on_ack(spoilt.prepare(1))

    chained.enqueue()
    run(tasks)

    assert counts_of(admin) == {"chained": {"failed": 1}}


def test_each_queue_of_a_pool_has_its_own_and_a_deferred_run_lasts_until_it_is_settled(
    redis_url, work
):
    tasks, plain, deferred = TaskQueue("jobs"), Queue("plain", dict), []
    tasks.task(name="double")(double).enqueue(1)
    plain.enqueue({"task": "only a field"})

    @plain.consumer()
    def defer(message, lease):
        deferred.append(lease)
        return Decision.DEFERRED

    work(Pool("both", [tasks, plain], concurrency=2))
    lease = wait_until(lambda: deferred)[0]
    stays(lambda: not counts_of(admin_of(redis_url, "plain")), 0.1)
    lease.ack()

    eventually(lambda: counts_of(admin_of(redis_url, "plain")), {"(handler)": {"succeeded": 1}})
    eventually(lambda: counts_of(admin_of(redis_url)), {"double": {"succeeded": 1}})
    assert rows_of(admin_of(redis_url, "plain"))["(handler)"]["max"] >= 0.1


@pytest.mark.parametrize("open_for", [0, 60])
def test_lost_replies_count_nothing_twice(start_redis, monkeypatch, open_for):
    monkeypatch.setattr("workers.features.figures.tally._LONGEST_OPEN", open_for)
    server = start_redis()
    proxy, losses = Proxy(server.port), []
    tasks = TaskQueue("jobs", url=proxy.url)

    @tasks.task(name="cut")
    def cut():
        losses.append(proxy.lose_reply(b"*3\r\n*0\r\n*0\r\n"))  # that of a plain ack

    with Worker(tasks):
        for count in (1, 2, 3):
            cut.enqueue()
            assert wait_until(lambda count=count: losses[count - 1 :])[0].wait(PATIENCE)
    proxy.close()

    assert counts_of(admin_of(server.url)) == {"cut": {"succeeded": len(losses)}}


def test_figures_that_redis_refuses_hold_up_no_message(client, admin, caplog):
    tasks = TaskQueue("jobs")
    enqueue_all(map(tasks.task(double).prepare, range(300)))
    client.set(OPEN, "no hash")

    run(tasks)

    assert (admin.stats().totals, client.hlen("{jobs}:wq1:workers")) == ({"processed": 300}, 0)
    assert caplog.text.count("cannot be stored") == 1


def test_what_ran_while_redis_was_full_is_stored_with_the_next_run(start_redis, work):
    server = start_redis()
    db, admin, tasks = server.client(), admin_of(server.url), TaskQueue("jobs", url=server.url)

    @tasks.task(name="fill")
    def fill(limit: int | None):
        if limit is not None:
            db.config_set("maxmemory", limit)

    enqueue_all(map(fill.prepare, [1, None, None]))
    work(tasks)
    wait_until(lambda: not db.xlen("jobs"))
    db.config_set("maxmemory", 0)
    fill.enqueue(None)

    eventually(lambda: counts_of(admin), {"fill": {"succeeded": 4}})


def test_limits_are_those_of_the_last_deploy(declare, work, admin, held, leases, go, monkeypatch):
    tasks, stripe = declare(concurrency=2), Limit("stripe", rate="25/s", max_running=10)
    tasks.task(name="charge", limit=stripe, rate="5/10s")(double).enqueue(1)
    slow = tasks.task(name="slow", max_running=1)(held)
    go.set()
    slow.enqueue()
    run(tasks)
    go.clear()
    enqueue_all([slow.prepare(), slow.prepare()])
    worker = work(tasks)

    def limits():
        rows = rows_of(admin).items()
        return {task: [(e["text"], e["is_holding"]) for e in row["limits"]] for task, row in rows}

    shared = "stripe: 10 at once, 25/s", False
    eventually(limits, {"charge": [shared, ("5/10s", False)], "slow": [("1 at once", True)]})
    go.set()
    worker.close(PATIENCE)
    monkeypatch.setattr("workers.declarations.registry._consumers", {})
    monkeypatch.setattr("workers.declarations.registry._queues", {})
    newer = declare()
    newer.task(name="slow")(held)
    run(newer)
    assert limits() == {"charge": [], "slow": []}


def test_on_cluster_and_under_the_least_acl(start_redis):
    cluster = Cluster(start_redis)
    for master in cluster.masters:
        master.client().execute_command("ACL", "SETUSER", "least", "on", ">pw", "~*", *acl.RULES)
    url = f"redis+cluster://least:pw@127.0.0.1:{cluster.masters[0].port}"
    queues = [TaskQueue(key, url=url) for key in ("a", "{b}:tasks", "c")]
    for queue in queues:
        queue.task(name="{elsewhere}", max_running=5)(double).enqueue(1)

    run(*queues)

    for queue in queues:
        (row,) = rows_of(admin_of(url, queue.key), 7 * 86400).values()
        assert (row["task"], row["succeeded"], len(row["limits"])) == ("{elsewhere}", 1, 1)
