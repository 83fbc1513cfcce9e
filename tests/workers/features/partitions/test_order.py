"""`ordered=True`: one lease in a partition at a time, in the order of enqueueing."""

import asyncio
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from tests.support import wait_until
from tests.support.scene import GROUP, KEY, fail, leftovers, reject, retry_in
from workers import Decision, Queue, Worker


def test_each_partition_runs_one_at_a_time_and_the_rest_take_no_slot(stage, client):
    scene = stage(ordered=True, concurrency=3)
    scene.fill("a1 a2 a3 a4 b1 b2")
    with scene.holding():
        scene.expect("a1 b1")
        assert client.xpending(KEY, GROUP)["pending"] == client.xlen(KEY) == 2
        scene.fill("c1")
        scene.expect("a1 b1 c1")
        scene.end("a1")
        scene.expect("a2 b1 c1")


def test_a_message_waits_behind_one_that_started_before_it_was_enqueued(stage):
    scene = stage(ordered=True, concurrency=3)
    with scene.holding():
        scene.fill("a1")
        scene.expect("a1")
        scene.fill("a2")
        scene.expect("a1")
        scene.end("a1")
        scene.expect("a2")


@pytest.mark.parametrize("how", [fail, retry_in("1h")], ids=["raise", "retry_after"])
def test_a_failing_message_holds_up_its_own_partition_only(stage, how):
    scene = stage(ordered=True, backoff="1h")
    scene.fill("a1 a2 a3")
    with scene.holding():
        scene.end("a1", how)
        scene.fill("b1 b2")
        scene.end("b1"), scene.end("b2")
        scene.expect()
        scene.expect_counts(ready=2, delayed=1)
    scene.drain(skip_delays=True)
    assert scene.started == ["a1", "b1", "b2", "a1", "a2", "a3"]
    scene.expect_nothing_left()


def test_the_order_holds_when_every_ack_is_lost_once(stage):
    scene = stage(ordered=True, concurrency=4)
    scene.fill("a1 a2 a3")
    assert scene.drain(twice=True) == ["a1", "a1", "a2", "a2", "a3", "a3"]


def test_the_order_holds_through_a_give_back(stage):
    answers = iter([True, False])  # open for the claim, and shut when the handler is to start
    scene = stage(ordered=True, poll_interval="20ms", ready=lambda: next(answers, True))
    scene.fill("a1 a2 a3")
    assert scene.drain() == ["a1", "a2", "a3"]


def test_the_order_holds_through_an_async_timeout(stage):
    async def hang_once(name, lease):
        await asyncio.sleep(60 if (name, lease.delivery) == ("a1", 1) else 0)

    scene = stage(hang_once, ordered=True, concurrency=4, timeout="100ms")
    scene.fill("a1 a2")
    assert scene.drain()[:2] == ["a1", "a1"]
    assert scene.started[-1] == "a2"


def test_a_deferred_lease_holds_its_partition(redis_url, no_polling):
    queue, leases = Queue(KEY, int), []

    @queue.consumer(ordered=True, concurrency=4)
    def defer(number, lease):
        leases.append(lease)
        return Decision.DEFERRED

    first, second = queue.enqueue_many([1, 2], partition="a")
    other = queue.enqueue(3, partition="b")
    with Worker(queue):
        wait_until(lambda: len(leases) == 2)
        assert {lease.id for lease in leases} == {first, other}
        leases[0].ack(), leases[1].ack()
        wait_until(lambda: len(leases) == 3)
        assert leases[2].id == second
        leases[2].ack()


def test_another_worker_is_woken_for_the_next_message(stage):
    scene = stage(ordered=True, concurrency=2)
    scene.fill("a1 a2")
    with scene.holding() as leaving:
        scene.expect("a1")
        assert not leaving.await_quiescent(0)
        with scene.holding():
            scene.expect("a1")
            scene.end("a1")
            scene.expect("a2")


def test_a_delayed_message_blocks_nothing_and_joins_the_end_when_due(stage):
    scene = stage(ordered=True, concurrency=4)
    delayed = scene.fill("a0", delay="1h")["a0"]
    scene.fill("a1 a2")
    with scene.holding():
        scene.expect("a1")
        scene.skip(3601)
        scene.expect("a1")
        scene.fill("a3")
        scene.end("a1"), scene.end("a2")
        scene.expect("a0")
        assert scene.lease("a0").id == delayed


def test_a_sent_back_message_joins_the_end(stage):
    scene = stage(ordered=True, concurrency=4)
    parked = scene.fill("a1 a2 a3")["a1"]
    with scene.holding():
        scene.end("a1", reject)
        scene.expect("a2")
        scene.send_back(parked)
        scene.fill("a4")
        scene.expect("a2")
        scene.end("a2"), scene.end("a3")
        scene.expect("a1")
        lease = scene.lease("a1")
        assert (lease.id, lease.partition, lease.delivery) == (parked, "a", 2)
    assert scene.drain()[-1] == "a4"
    scene.expect_nothing_left()


def test_racing_producers_and_workers_keep_each_producers_order(stage):
    running, overlaps = set(), []

    def handle(name, lease):
        overlaps.extend(running & {lease.partition})
        running.add(lease.partition)
        if name.endswith("7") and lease.delivery == 1:
            lease.retry_after(0)
        running.remove(lease.partition)

    scene = stage(handle, ordered=True, concurrency=3)
    batches = {each: [f"{each}{number:02}" for number in range(30)] for each in "abcd"}
    with Worker(scene.queue), Worker(scene.queue), ThreadPoolExecutor() as pool:
        list(pool.map(scene.fill, map(" ".join, batches.values())))
        scene.expect_counts()
    assert overlaps == []
    for partition, names in batches.items():
        twice = [name for name in names if name.endswith("7")]
        assert [name for name in scene.started if name[0] == partition] == sorted(names + twice)
    scene.expect_nothing_left()


APP = """
    from workers import TaskQueue, current_lease

    tasks = TaskQueue("q", ordered=True, processes=2, concurrency=2, backoff=0)

    def run(name: str):
        record("start", name=name)
        if current_lease().delivery == 1 and name != "last":
            hold("never")

    tasks.task(run), tasks.task(run, name="timed", timeout="200ms")
"""


def test_the_order_holds_through_a_crash_a_timeout_a_deploy_and_a_dead_host(fleet, client):
    fleet.write_app(APP)
    fleet.settings |= {"drain_timeout": "100ms", "visibility_timeout": "1s", "poll_interval": 0.05}
    for name in ("crash", "timeout", "deploy", "host", "last"):
        call = {"task": "timed" if name == "timeout" else "run", "args": {"name": name}}
        Queue(KEY, dict).enqueue(call, partition="a")

    first = fleet.start()
    os.kill(fleet.wait_for("start", name="crash")[0].pid, signal.SIGKILL)
    fleet.wait_for("start", name="deploy")
    first.signal(signal.SIGTERM)
    second = fleet.start()
    (on_host,) = fleet.wait_for("start", name="host")
    assert on_host.replica == second.name
    second.kill()
    assert fleet.run("--burst").returncode == 0

    twice = [name for name in ("crash", "timeout", "deploy", "host") for _ in range(2)]
    assert [each.name for each in fleet.records("start")] == [*twice, "last"]
    assert {name for name in leftovers(client) if not name.startswith("solved:")} == set()


def test_messages_that_are_due_together_keep_their_order(stage):
    scene, names = stage(ordered=True), [f"m{number}" for number in range(30)]
    due = datetime.now(UTC) + timedelta(hours=1)
    for name in names:
        scene.put(name, partition="a", at=due)
    assert scene.drain(skip_delays=True) == names
