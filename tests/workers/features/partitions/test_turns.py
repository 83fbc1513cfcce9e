"""Which message is claimed next: partitions take turns, and priority comes before turns."""

import pytest

from tests.support.scene import GROUP, KEY, reject, retry_in
from workers import enqueue_all

CONSUMERS = pytest.mark.parametrize(
    "options", [{}, {"ordered": True}, {"partition_max_running": 2}], ids=str
)


def put_many(scene, name, count, **options):
    enqueue_all([scene.prepare(name, **options)] * count)


@CONSUMERS
def test_partitions_take_turns_however_long_their_backlogs(stage, options):
    scene = stage(**options)
    for name, count in {"a": 40, "b": 10, "c": 10}.items():
        put_many(scene, name, count, partition=name)
    started = scene.drain()
    assert len(started) == 60
    for end in range(30):
        shares = [started[:end].count(name) for name in "abc"]
        assert max(shares) - min(shares) <= 2, started
    scene.expect_nothing_left()


@CONSUMERS
def test_a_newcomer_waits_for_one_turn(stage, options):
    scene = stage(**options)
    scene.fill("a1")
    put_many(scene, "a", 30, partition="a")
    with scene.holding():
        scene.expect("a1")
        scene.fill("b1")
        scene.let_go()
        scene.expect_counts()
    assert scene.started.index("b1") <= 2


@pytest.mark.parametrize("crowd, single", [(None, "a"), ("a", None)])
def test_messages_without_a_partition_take_a_turn_too(stage, crowd, single):
    scene = stage()
    put_many(scene, "crowd", 100, partition=crowd)
    scene.put("single", partition=single)
    assert scene.drain().index("single") <= 1


def test_messages_without_a_partition_take_one_turn_between_them(stage_queue):
    scene = stage_queue()
    for partition in (None, "a", "b", "c"):
        put_many(scene, partition or "none", 30, partition=partition)
    assert 18 <= scene.drain()[:80].count("none") <= 22


@pytest.mark.parametrize(
    "options", [{"ordered": True}, {"partition_max_running": 1}, {"partition_rate": "1/h"}], ids=str
)
def test_messages_without_a_partition_are_neither_ordered_nor_limited(stage, options):
    scene = stage(concurrency=4, **options)
    scene.put("1"), scene.put("2"), scene.put("3", priority=5), scene.put("4", priority=5)
    with scene.holding():
        scene.expect("1 2 3 4")


def test_a_partition_alone_sets_no_limit(stage):
    scene = stage(concurrency=4)
    with scene.holding():
        scene.fill("a1 a2 a3")
        scene.expect("a1 a2 a3")


@pytest.mark.parametrize("partition", [None, "a"])
def test_higher_priority_goes_first_and_equals_keep_their_order(stage, partition):
    scene = stage()
    priorities = [0, -100, 1, None, 100, -1, 1, 99, 0, -1]
    for number, priority in enumerate(priorities):
        scene.put(str(number), priority=priority, partition=partition)
    assert "".join(scene.drain()) == "4726038591"
    scene.expect_nothing_left()


def test_priority_comes_before_turns_and_equals_take_turns(stage):
    scene = stage()
    scene.fill("c1")
    scene.fill("a1 a2 b1 b2", priority=1)
    assert scene.drain() == ["a1", "b1", "a2", "b2", "c1"]


def test_a_priority_overtakes_a_backlog_that_is_already_in_the_stream(stage):
    scene = stage()
    names = [str(number) for number in range(500)]
    enqueue_all(map(scene.prepare, names))
    with scene.holding():
        scene.expect("0")
        scene.put("urgent", priority=1)
        scene.end("0")
        scene.expect("urgent")
        scene.expect_counts(ready=499, running=1)
        assert scene.queue.length() == 500
        scene.put("last")
        scene.let_go()
        scene.expect_counts()
    assert scene.started == ["0", "urgent", *names[1:], "last"]
    scene.expect_nothing_left()


def test_an_overtaken_message_is_a_first_delivery_and_can_be_cancelled(stage):
    scene = stage()
    ids = [scene.put(name) for name in "123"]
    scene.put("urgent", priority=1)
    with scene.holding():
        scene.expect("urgent")
        scene.expect_status(ids[1], "pending")
        assert scene.queue.cancel(ids[0])
        scene.end("urgent")
        assert (scene.lease("2").id, scene.lease("2").delivery) == (ids[1], 1)
    assert scene.drain() == ["urgent", "2", "3"]
    scene.expect_nothing_left()


def test_overtaking_never_has_a_pending_message_delivered_again(stage_queue):
    scene = stage_queue(concurrency=2)
    scene.put("1"), scene.put("2")
    scene.put("runs", priority=2), scene.put("waits", priority=1)
    with scene.holding():
        scene.end("waits", retry_in("1h"))
        scene.end("1"), scene.end("2")
        scene.put("3")
        scene.end("3")
        scene.expect("runs")
        scene.expect_counts(running=1, delayed=1)
    assert sorted(scene.started) == ["1", "2", "3", "runs", "waits"]


def test_plain_consumers_get_new_entries_again_after_the_overtaking(stage_queue, client):
    scene = stage_queue()
    scene.put("1"), scene.put("urgent", priority=1)
    scene.drain()
    message_id = scene.put("2")
    [(_, [(entry, _)])] = client.xreadgroup(GROUP, "plain", {KEY: ">"})
    assert entry.decode() == message_id


def test_an_ordered_partition_competes_at_its_heads_priority(stage):
    scene = stage(ordered=True)
    scene.fill("a1", priority=-1), scene.fill("a2", priority=100)
    scene.fill("b1", priority=5)
    scene.put("plain")
    assert scene.drain() == ["b1", "plain", "a1", "a2"]


def test_an_ordered_partitions_priority_changes_with_its_head(stage):
    scene = stage(ordered=True)
    cancelled = scene.fill("a1", priority=-5)["a1"]
    scene.fill("a2", priority=5), scene.fill("a3", priority=-5)
    scene.fill("b1")
    assert scene.queue.cancel(cancelled)
    assert scene.drain() == ["a2", "b1", "a3"]


def test_a_retry_keeps_its_turn_against_higher_priorities(stage):
    scene = stage()
    scene.put("low", priority=-100)
    with scene.holding():
        scene.expect("low")
        put_many(scene, "high", 250, priority=100)
        scene.end("low", retry_in("1h"))
        scene.expect("high")
        scene.skip(3600)
        scene.let_go()
        scene.expect_counts()
    assert scene.started[-1] == "high"
    assert scene.started.count("low") == 2


def test_a_delayed_message_has_its_priority_once_it_is_due(stage):
    scene = stage()
    scene.put("plain"), scene.put("urgent", priority=1, delay="1h")
    scene.skip(3601)
    assert scene.drain() == ["urgent", "plain"]


def test_a_sent_back_message_keeps_its_priority(stage):
    scene = stage()
    urgent = scene.put("urgent", priority=1)
    with scene.holding():
        scene.end("urgent", reject)
    scene.put("plain")
    scene.send_back(urgent)
    assert scene.drain() == ["urgent", "urgent", "plain"]


def test_no_name_gets_ahead_when_acks_come_in_batches(stage_queue):
    scene, names = stage_queue(ordered=True), [f"{number:03}" for number in range(300)]
    for name in names:
        put_many(scene, name, 20, partition=name)
    first_half = scene.drain()[:3000]
    shares = [first_half.count(name) for name in names]
    assert max(shares) - min(shares) <= 2
