"""However the message in front goes away, those behind it start, and nothing stays in Redis."""

import os
import signal
from datetime import UTC, datetime

import pytest

from tests.support import wait_until
from tests.support.letters import clear_dead, dead_ids
from tests.support.scene import GROUP, KEY, PREFIX, fail, reject, retry_in
from workers import Queue, Worker, WorkqueueError
from workers.features.partitions.admin import scan_partitions

# What holds a2 back while a1 runs: options of the consumer, and of the messages.
HOLDS = {
    "ordered": ({"ordered": True}, {}),
    "max_running": ({"partition_max_running": 1}, {}),
    "debounce": ({}, {"debounce": "row"}),
}


@pytest.fixture(params=HOLDS)
def blocked(request, stage):
    """A scene in which a1 runs and a2 waits for it."""
    consumer, options = HOLDS[request.param]
    # A worker that finds its group gone lets a visibility timeout pass before it sweeps again.
    sweeping = {"poll_interval": "20ms", "visibility_timeout": "300ms"}
    scene = stage(concurrency=4, max_attempts=1, **sweeping, **consumer)
    with scene.holding():
        scene.ids = scene.fill("a1", **options)
        scene.lease("a1")
        scene.ids |= scene.fill("a2", **options)
        yield scene


def finish(scene, name):
    scene.end(name)
    scene.expect_nothing_left()


@pytest.mark.parametrize("how", [reject, fail])
def test_a_parked_head(blocked, how):
    blocked.end("a1", how)
    blocked.lease("a2")
    assert clear_dead(blocked.admin, "purge", [blocked.ids["a1"]])
    finish(blocked, "a2")


def test_a_cancelled_head_keeps_its_place_until_its_handler_has_ended(blocked):
    assert not blocked.queue.cancel(blocked.ids["a1"])
    assert blocked.queue.cancel(blocked.ids["a1"], running=True)
    blocked.expect("a1")
    blocked.end("a1", retry_in("1h"))
    finish(blocked, "a2")


@pytest.mark.parametrize("acknowledged", [False, True])
def test_a_running_head_that_is_deleted_from_outside(blocked, client, acknowledged):
    [(entry, _)] = client.xrange(KEY)
    client.xdel(KEY, entry)
    if acknowledged:
        client.xack(KEY, GROUP, entry)
    blocked.end("a1")
    finish(blocked, "a2")


def test_a_deleted_stream(blocked, client):
    client.delete(KEY)
    blocked.end("a1")
    finish(blocked, "a2")


def test_a_flush(blocked, client):
    client.flushall()
    blocked.fill("a3", debounce="row")
    blocked.end("a1")
    finish(blocked, "a3")


@pytest.fixture
def stalled(stage):
    """An ordered partition whose head a1 waits an hour for a retry, with no worker running."""
    scene = stage(ordered=True, concurrency=4, poll_interval="20ms", visibility_timeout="50s")
    scene.ids = scene.fill("a1 a2 a3")
    with scene.holding():
        scene.end("a1", retry_in("1h"))
    scene.started.clear()
    return scene


def catches_up(scene, names):
    assert scene.drain() == names.split()
    scene.expect_nothing_left()


def test_a_cancelled_head_that_waits_for_a_retry(stage):
    scene = stage(ordered=True)
    head = scene.fill("a1 a2")["a1"]
    with scene.holding():
        scene.end("a1", retry_in("1h"))
        wait_until(lambda: scene.queue.cancel(head))
        finish(scene, "a2")


@pytest.mark.parametrize("cancelled", ["a1", "a2", "a3", "a1 a2 a3", "a3 a2 a1"])
def test_cancelled_messages_that_never_started(stage, cancelled):
    scene = stage(ordered=True)
    ids = scene.fill("a1 a2 a3")
    for name in cancelled.split():
        assert scene.queue.cancel(ids[name])
        assert not scene.queue.cancel(ids[name])
        scene.expect_status(ids.pop(name), "cancelled")
    if not ids:
        scene.expect_nothing_left()  # with no worker to tidy up
    catches_up(scene, " ".join(ids))


@pytest.mark.parametrize("command", ["XDEL", "XTRIM"])
def test_a_waiting_head_that_is_deleted_from_outside(stalled, client, command):
    [(entry, _)] = client.xrange(KEY)
    client.execute_command(command, KEY, *([entry] if command == "XDEL" else ["MAXLEN", 0]))
    with stalled.holding():
        stalled.end("a2"), stalled.end("a3")
    stalled.skip(3601)
    catches_up(stalled, "a2 a3")


def test_a_head_that_a_plain_consumer_takes_and_finishes(stalled, client):
    _, [(entry, _)], *_ = client.xautoclaim(KEY, GROUP, "plain", 0)
    with stalled.holding():
        stalled.expect()
        client.xack(KEY, GROUP, entry), client.xdel(KEY, entry)
        stalled.end("a2"), stalled.end("a3")
    stalled.skip(3601)
    catches_up(stalled, "a2 a3")


def test_a_head_that_a_plain_consumer_takes_and_abandons(stalled, client):
    [(entry, _)] = client.xrange(KEY)
    client.xclaim(KEY, GROUP, "plain", 0, [entry], idle=60_000)
    stalled.skip(3601)
    catches_up(stalled, "a1 a2 a3")


def test_a_destroyed_group(stalled, client):
    client.xgroup_destroy(KEY, GROUP)
    stalled.skip(3601)
    assert sorted(stalled.drain()) == ["a1", "a2", "a3"]
    stalled.expect_nothing_left()


def test_lost_due_times(stalled, client):
    assert client.delete(PREFIX + "retries")
    catches_up(stalled, "a1 a2 a3")


def test_an_invalid_head_holds_its_partition_until_it_is_parked(stage, monkeypatch):
    monkeypatch.setenv("WORKQUEUE_INVALID_TIMEOUT", "50ms")
    scene = stage(ordered=True, concurrency=4)
    invalid = Queue(KEY, bytes).enqueue(b"\xff", partition="a")
    scene.fill("a2")
    with scene.holding():
        scene.lease("a2")
        assert dead_ids(scene.admin) == [invalid]


def test_a_head_that_crashes_its_workers_is_parked(fleet, stage_queue):
    fleet.write_app("""
        @Queue("q", str).consumer(ordered=True, concurrency=4, max_crashes=2)
        def handle(name):
            record("start", name=name)
            if name == "a1":
                os._exit(1)
    """)
    scene = stage_queue()
    ids = scene.fill("a1 a2 a3")
    fleet.start()
    fleet.wait_for("start", name="a3")
    assert [each.name for each in fleet.records("start")] == ["a1", "a1", "a2", "a3"]
    assert dead_ids(scene.admin) == [ids["a1"]]


def test_a_cancelled_head_and_a_debounced_run_whose_worker_dies(fleet, stage_queue):
    fleet.write_app("""
        @Queue("q", str).consumer(ordered=True, concurrency=4)
        def handle(name, lease):
            record("start", name=name)
            if name.endswith("1") and lease.delivery == 1:
                hold()
    """)
    scene = stage_queue()
    head = scene.fill("a1 a2")["a1"]
    scene.put("v1", debounce="row")
    fleet.start()
    worker = fleet.wait_for("start", 2)[0].pid
    scene.put("v2", debounce="row")
    assert scene.queue.cancel(head, running=True)
    os.kill(worker, signal.SIGKILL)

    scene.expect_nothing_left()
    started = [each.name for each in fleet.records("start")]
    assert [name for name in started if name[0] == "a"] == ["a1", "a2"]
    assert [name for name in started if name[0] == "v"][-1] == "v2"


def test_a_refusal_while_an_expired_head_is_dropped_strands_nothing(redis_url, client, caplog):
    queue, seen = Queue(KEY, int), []
    queue.consumer(ordered=True)(seen.append)
    queue.enqueue(0, partition="a", expires=datetime(2020, 1, 1, tzinfo=UTC))
    queue.enqueue(1, partition="a")
    client.set(PREFIX + "failing", "of the wrong type")

    with Worker(queue):
        wait_until(lambda: client.exists(PREFIX + "turns") == 0 or "WRONGTYPE" in caplog.text)
        client.delete(PREFIX + "failing")
        wait_until(lambda: seen == [1])


@pytest.mark.parametrize("taken_key", ["failing", "starts:b"])
def test_a_head_admitted_before_a_refusal_stays_the_head(redis_url, client, caplog, taken_key):
    queue, seen = Queue(KEY, str), []
    queue.consumer(ordered=True, partition_rate="1000/s", concurrency=4)(seen.append)
    queue.enqueue_many(["a1", "a2", "a3"], partition="a")
    queue.enqueue("expired", partition="b", expires=datetime(2020, 1, 1, tzinfo=UTC))
    queue.enqueue("b1", partition="b")
    client.set(PREFIX + taken_key, "of the wrong type")

    with Worker(queue):
        wait_until(lambda: "WRONGTYPE" in caplog.text)
        client.delete(PREFIX + taken_key)
        wait_until(lambda: len(seen) == 4)

    assert [name for name in seen if name != "b1"] == ["a1", "a2", "a3"]


def test_a_partition_whose_key_is_taken_refuses_a_message_and_replaces_nothing(stage_queue):
    scene = stage_queue()
    scene.put("older", debounce="row", partition="a")
    scene.client.set(PREFIX + "backlog:order:b", "of the wrong type")

    with pytest.raises(WorkqueueError, match="backlog:order:b"):
        scene.put("newer", debounce="row", partition="b")

    assert scene.drain() == ["older"]


def test_names_that_keys_could_confuse_are_partitions_of_their_own(stage_queue):
    scene = stage_queue(ordered=True, partition_rate="100/s", concurrency=10)
    names = ["{a}", "%7Ba%7D", "%", "%25", ":", "a:b", "\0"]
    for name in names * 2:
        scene.put(name, partition=name)

    assert dict(scan_partitions(scene.admin, None).found) == dict.fromkeys(names, 2)
    assert all(key.count(b"}") == 1 for key in scene.client.keys(PREFIX + "*"))
    assert sorted(scene.drain()) == sorted(names * 2)
    scene.expect_nothing_left()
