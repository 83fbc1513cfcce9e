"""Producers and consumers that know nothing of partitions, and `flatten`."""

import pytest

from tests.support import wait_until
from tests.support.scene import KEY, PREFIX, fail, leftovers, retry_in
from tests.support.wire import PlainConsumer
from workers.features.partitions.admin import flatten

MORE_THAN_A_STEP = 210


def xadd(client, name, **options):
    fields = {f"wq1.{option}": value for option, value in options.items()}
    return client.xadd(KEY, {"data": name, **fields}).decode()


@pytest.mark.parametrize("options", [{"ordered": True}, {"partition_max_running": 1}], ids=str)
def test_an_entry_with_a_partition_field_joins_that_partition(stage_queue, client, options):
    scene = stage_queue(concurrency=4, **options)
    with scene.holding():
        ids = {name: xadd(client, name, partition=name[0]) for name in ("a1", "a2", "a3", "b1")}
        scene.expect("a1 b1")
        scene.expect_counts(ready=2, running=2)
        assert scene.queue.cancel(ids["a2"])
        scene.end("a1")
        lease = scene.lease("a3")
        assert (lease.id, lease.partition, lease.delivery) == (ids["a3"], "a", 1)
    scene.expect_nothing_left()


def test_entries_keep_their_order_through_failures_and_many_polls(stage_queue, client):
    def handle(name, lease):
        if name == "000" and lease.delivery == 1:
            fail(lease)

    scene = stage_queue(handle, ordered=True, concurrency=4)
    names = [f"{number:03}" for number in range(MORE_THAN_A_STEP)]
    for name in names:
        xadd(client, name, partition="a")
    assert scene.drain() == ["000", *names]
    scene.expect_nothing_left()


def test_entries_take_turns_and_have_priorities(stage_queue, client):
    scene = stage_queue(ordered=True)
    for name in ("a1", "a2", "a3", "b1"):
        xadd(client, name, partition=name[0])
    xadd(client, "c1", partition="c", priority=7)
    assert scene.drain() == ["c1", "a1", "b1", "a2", "a3"]


def test_a_consumer_without_limits_runs_such_entries_too(stage_queue, client):
    seen = {}
    scene = stage_queue(lambda name, lease: seen.update({lease.id: lease.partition}))
    ids = [xadd(client, "m", partition="a", priority=number) for number in range(5)]
    assert len(scene.drain()) == 5
    assert seen == dict.fromkeys(ids, "a")
    scene.expect_nothing_left()


@pytest.mark.parametrize(
    "fields",
    [
        *({"partition": "a", "priority": bad} for bad in ("high", "", 1e99, -101, 1.5, "nan")),
        *({"partition": bad} for bad in ("", b"\xff\xfe", "x" * 100_000)),
    ],
    ids=lambda fields: f"{fields}"[:50],
)
def test_a_malformed_field_loses_no_message_and_stops_no_worker(stage_queue, client, fields):
    scene = stage_queue(ordered=True, partition_rate="9/10ms")
    xadd(client, "odd", **fields), xadd(client, "next", partition="a")
    assert sorted(scene.drain()) == ["next", "odd"]
    scene.expect_nothing_left()


def finish_plainly(client):
    """The names of all that a plain consumer can reach, which it finishes."""
    plain, names = PlainConsumer(client, timeout=0, key=KEY), []
    while taken := plain.take():
        names += [name.decode() for name in taken.values()]
        plain.settle(taken)
    return names


def test_partitions_go_on_when_a_plain_consumer_finishes_their_heads(stage_queue, client):
    scene = stage_queue(ordered=True, concurrency=4, poll_interval="20ms")
    scene.fill("a1 a2 b1 b2")
    scene.put("v1", debounce="row")
    with scene.holding():
        for name in ("a1", "b1", "v1"):
            scene.end(name, retry_in("1h"))
    scene.skip(3601)

    assert sorted(finish_plainly(client)) == ["a1", "b1", "v1"]

    scene.started.clear()
    scene.put("v2", debounce="row")
    assert sorted(scene.drain()) == ["a2", "b2", "v2"]
    scene.expect_nothing_left()


def test_flatten_gives_a_plain_consumer_all_but_delayed_messages(stage_queue, ask, client):
    scene = stage_queue(ordered=True)
    ids = {name: scene.put(name) for name in ("overtaken1", "overtaken2")}
    scene.put("v1", debounce="row", priority=9)
    backlog = [f"a{number:03}" for number in range(450)]
    with scene.holding() as worker:
        scene.expect("v1")
        ids["v2"] = scene.put("v2", debounce="row")
        ids |= zip(backlog, scene.queue.enqueue_many(backlog, partition="a"), strict=True)
        ids["low"] = scene.put("low", priority=-1)
        ids["b1"] = scene.put("b1", partition="b", delay="1ms")
        worker.await_quiescent(0)

        moved = ask("flatten", KEY)
        assert moved["queue"] == KEY
        assert moved["moved"] >= len(ids) - 1
    assert flatten(scene.admin) == 0

    names = finish_plainly(client)
    assert [name for name in names if name in backlog] == backlog
    assert set(ids) - set(names) <= {"v2", "b1"}
    scene.started.clear()
    assert sorted(names + scene.drain()) == sorted(ids)


def test_flatten_warns_of_a_key_that_may_be_mistyped(fleet):
    assert "is that the queue's key?" in fleet.run("flatten", "mistyped").stderr


def test_after_flatten_a_worker_orders_the_messages_again(stage_queue, fleet):
    scene = stage_queue(ordered=True, concurrency=4)
    ids = scene.fill("a1 a2 a3")
    done = fleet.run("flatten", KEY)
    assert (done.returncode, "3" in done.stdout) == (0, True), done.stderr
    with scene.holding():
        for name in ids:
            scene.expect(name)
            assert scene.lease(name).id == ids[name]
            scene.end(name)
    scene.expect_nothing_left()


@pytest.mark.parametrize("lost", ["backlog", "backlog:order:a", "backlog:partitions", "turns"])
def test_flatten_brings_back_every_message_whichever_index_is_lost(stage_queue, lost):
    scene = stage_queue(ordered=True)
    names = [f"a{number:03}" for number in range(MORE_THAN_A_STEP)]
    scene.queue.enqueue_many(names, partition="a")
    scene.client.delete(PREFIX + lost)

    assert flatten(scene.admin) == len(names)

    assert scene.drain() == names
    scene.expect_nothing_left()


def test_after_flatten_a_head_that_waits_for_its_retry_is_not_passed(stage_queue):
    scene = stage_queue(ordered=True)
    scene.fill("a1 a2")
    with scene.holding():
        scene.end("a1", retry_in(3600))
        wait_until(lambda: scene.client.exists(PREFIX + "retries"))

    flatten(scene.admin)

    scene.put("b1", partition="b")
    scene.started.clear()
    with scene.holding():
        scene.expect("b1")
        scene.end("b1")
        wait_until(lambda: scene.client.exists(PREFIX + "blocked"))
    assert scene.started == ["b1"]


def test_flatten_leaves_nothing_of_a_retry_that_its_partition_held_back(stage_queue):
    scene = stage_queue(partition_rate="1/h")
    scene.fill("a1")
    with scene.holding():
        scene.end("a1", retry_in(0))
        wait_until(lambda: scene.client.exists(PREFIX + "backlog:order:a"))

    flatten(scene.admin)

    assert not [name for name in leftovers(scene.client) if name.startswith("backlog")]
    assert scene.queue.length() == 1


def test_parking_an_entry_for_its_many_fields_is_logged(stage_queue, client, caplog):
    scene = stage_queue(ordered=True)
    wide = xadd(client, "wide", partition="a", **{f"field{number}": "" for number in range(1000)})
    scene.drain()
    assert [each.message_id for each in caplog.records if "parked" in each.message] == [wide]
