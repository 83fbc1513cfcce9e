import random
import time

import pytest

from tests.faults.scenes import consume
from tests.support.scene import fail, reject, retry_in
from workers import Worker

HOUR = 3600


@pytest.mark.parametrize(
    "options",
    [{}, {"delay": "1h"}, {"partition": "a"}, {"priority": 3}, {"delay": "1h", "partition": "a"}],
    ids=str,
)
def test_a_newer_message_replaces_the_one_that_waits(stage, options):
    scene = stage()
    ids = [scene.put(name, debounce="row", **options) for name in ("v1", "v2", "v3")]
    scene.put("other", debounce="other row", **options)
    assert len(set(ids)) == 3
    assert sum(scene.counts()) == 2
    scene.expect_status(ids[0], "cancelled"), scene.expect_status(ids[2], "pending")
    assert not scene.queue.cancel(ids[1])
    assert sorted(scene.drain(skip_delays=True)) == ["other", "v3"]
    scene.expect_status(ids[2], "succeeded")
    scene.expect_nothing_left()


def test_the_newer_messages_own_options_apply(stage):
    scene = stage(ordered=True)
    scene.put("v1", debounce="row", partition="a", delay="1h")
    scene.put("v2", debounce="row", partition="b")
    with scene.holding():
        assert scene.lease("v2").partition == "b"
    scene.expect_nothing_left()


def test_a_newer_message_restarts_the_delay(stage):
    scene = stage()
    scene.put("v1", debounce="row", delay="1h")
    scene.skip(HOUR / 2)
    scene.put("v2", debounce="row", delay="1h")
    assert scene.admin.advance(0) / 1000 == pytest.approx(HOUR, abs=60)


@pytest.mark.parametrize("options", [{"delay": 0.03}, {"delay": 0.3, "debounce_max": 0.3}], ids=str)
def test_the_delay_ends_at_debounce_max_after_the_first(stage, options):
    scene = stage()
    scene.put("v1", debounce="row", **options)
    scene.outwait(0.3)
    scene.put("v2", debounce="row", **options)
    assert scene.counts() == (1, 0, 0)
    assert scene.drain() == ["v2"]


def test_debounce_max_counts_anew_after_a_run(stage_queue):
    scene = stage_queue()
    scene.put("v1", debounce="row", delay="10ms", debounce_max="10ms")
    scene.drain()
    scene.put("v2", debounce="row", delay="1h")
    assert scene.admin.advance(0) / 1000 == pytest.approx(HOUR, abs=60)


@pytest.mark.parametrize("options", [{}, {"partition": "a"}], ids=str)
def test_one_successor_waits_for_the_one_that_runs(stage, options):
    scene = stage(concurrency=4)
    scene.put("v1", debounce="row", **options)
    with scene.holding():
        scene.expect("v1")
        ids = [scene.put(name, debounce="row", **options) for name in ("v2", "v3")]
        scene.expect("v1")
        assert sum(scene.counts()) == 2
        assert not scene.lease("v1").cancelled
        scene.expect_status(ids[0], "cancelled"), scene.expect_status(ids[1], "pending")
        scene.end("v1")
        scene.expect("v3")
        assert scene.lease("v3").id == ids[1]
    scene.expect_nothing_left()


@pytest.mark.parametrize("due_during_the_run", [False, True])
def test_a_successor_waits_for_both_its_delay_and_the_run(stage, due_during_the_run):
    scene = stage(concurrency=4)
    scene.put("v1", debounce="row")
    with scene.holding():
        scene.expect("v1")
        scene.put("v2", debounce="row", delay="10ms" if due_during_the_run else "1h")
        scene.expect("v1")
        scene.end("v1")
        if not due_during_the_run:
            scene.expect()
            scene.expect_counts(delayed=1)
            scene.skip(HOUR + 1)
        scene.expect("v2")


@pytest.mark.parametrize("options", [{}, {"partition": "a"}], ids=str)
def test_a_newer_message_replaces_one_that_waits_for_a_retry(stage, options):
    scene = stage(ordered=True, backoff="1h")
    first = scene.put("v1", debounce="row", **options)
    with scene.holding():
        scene.end("v1", fail)
        scene.expect_counts(delayed=1)
        scene.put("v2", debounce="row", **options)
        assert scene.lease("v2").failures == 0
    scene.expect_status(first, "cancelled")
    scene.expect_nothing_left()


@pytest.mark.parametrize("how", [fail, retry_in("1h"), retry_in(0)], ids=["raise", "later", "now"])
def test_a_message_that_fails_is_replaced_by_its_waiting_successor(stage, how):
    scene = stage(backoff="1h")
    first = scene.put("v1", debounce="row")
    with scene.holding():
        scene.expect("v1")
        scene.put("v2", debounce="row")
        scene.end("v1", how)
        scene.end("v2")
        scene.expect_nothing_left()
    assert scene.started == ["v1", "v2"]
    scene.expect_status(first, "cancelled")


def test_cancelling_the_successor_leaves_the_key_with_the_one_that_runs(stage):
    scene = stage(concurrency=4)
    scene.put("v1", debounce="row")
    with scene.holding():
        scene.expect("v1")
        assert scene.queue.cancel(scene.put("v2", debounce="row"))
        scene.expect_counts(running=1)
        scene.put("v3", debounce="row")
        scene.expect("v1")
        scene.end("v1")
        scene.expect("v3")
    scene.expect_nothing_left()


@pytest.mark.parametrize("holder", ["waits", "runs"])
def test_a_sent_back_message_yields_to_one_that_holds_its_key(stage, holder):
    scene = stage(concurrency=4)
    parked = scene.put("v1", debounce="row")
    with scene.holding():
        scene.end("v1", reject)
        scene.expect_counts()
        scene.put("v2", debounce="row", delay="1h" if holder == "waits" else None)
        scene.expect("v2" if holder == "runs" else "")
        scene.send_back(parked)
    assert scene.drain(skip_delays=True) == ["v1", "v2"]
    scene.expect_status(parked, "cancelled")
    scene.expect_nothing_left()


def test_a_sent_back_message_takes_its_key_if_that_is_free(stage):
    scene = stage(concurrency=4)
    parked = scene.put("v1", debounce="row")
    with scene.holding():
        scene.end("v1", reject)
        scene.send_back(parked)
        scene.expect("v1")
        scene.put("v2", debounce="row")
        scene.expect("v1")
        scene.end("v1")
        scene.expect("v2")


def test_a_handler_may_follow_up_under_its_own_key(stage):
    def handle(name, lease):
        if name == "v1":
            lease.enqueue_on_ack(scene.prepare("v2", debounce="row", partition="a"))
            lease.enqueue_on_ack(scene.prepare("v3", debounce="row", partition="a"))

    scene = stage(handle, ordered=True)
    scene.put("v1", debounce="row", partition="a")
    assert scene.drain() == ["v1", "v3"]
    scene.expect_nothing_left()


def test_a_successor_does_not_hold_up_an_ordered_partition(stage):
    scene = stage(ordered=True, concurrency=4)
    scene.fill("a1", debounce="row")
    with scene.holding():
        scene.expect("a1")
        scene.fill("b1", debounce="row"), scene.fill("b2")
        scene.expect("a1 b2")
        scene.end("a1")
        scene.expect("b2")
        scene.end("b2")
        scene.expect("b1")


def test_debounce_and_dedup_keys_of_the_same_text_are_apart(stage_queue):
    scene = stage_queue()
    scene.put("debounced", debounce="{key}"), scene.put("deduplicated", dedup="{key}")
    assert sorted(scene.drain()) == ["debounced", "deduplicated"]


@pytest.mark.parametrize("options", [{}, {"delay": "2ms", "partition": "a"}], ids=str)
def test_under_random_writes_the_last_runs_last_and_none_overlap(stage, options):
    chance, running, overlaps = random.Random(1), set(), []

    def handle(name, lease):
        overlaps.extend(running)
        running.add(name)
        time.sleep(chance.uniform(0, 0.003))
        running.remove(name)
        if lease.delivery == 1 and chance.random() < 0.2:
            lease.retry_after(0.001)

    scene = stage(handle, concurrency=4)
    with Worker(scene.queue), Worker(scene.queue):
        for burst in range(10):
            for write in range(10):
                time.sleep(chance.uniform(0, 0.004))
                scene.put(f"{burst}{write}", debounce="row", **options)
            scene.expect_counts()
            assert scene.started[-1] == f"{burst}9"
    assert overlaps == []
    assert scene.started == sorted(scene.started)
    scene.expect_nothing_left()


def test_under_random_writes_replicas_take_a_key_one_at_a_time(fleet, stage_queue):
    consume(fleet, "time.sleep(0.01)", "concurrency=4")
    scene, chance = stage_queue(), random.Random(1)
    fleet.start(), fleet.start()
    for burst in range(10):
        for write in range(10):
            time.sleep(chance.uniform(0, 0.015))
            scene.put(f"{burst}{write}", debounce="row")
        fleet.wait_for("done", message=f"{burst}9")
    scene.expect_nothing_left()

    events = [(each.message, each.event) for each in fleet.records()]
    in_order = sorted({name for name, _ in events})
    assert events == [(name, event) for name in in_order for event in ("start", "done")]


def test_a_successor_keeps_its_place_in_an_ordered_partition(stage):
    scene = stage(ordered=True, concurrency=4)
    scene.put("update 1", debounce="row", partition="a")
    with scene.holding():
        scene.lease("update 1")
        scene.put("update 2", debounce="row", partition="a")
        scene.put("delete", partition="a")
    scene.drain()
    assert scene.started == ["update 1", "update 2", "delete"]
    scene.expect_nothing_left()
