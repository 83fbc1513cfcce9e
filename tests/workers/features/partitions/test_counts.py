"""What is held back outside the stream is still counted, shown and waited for."""

import asyncio

import pytest

from tests.compat.output import assert_has
from tests.support.scene import KEY, Scene, fail
from tests.workers.redis.test_cluster import url_of
from workers import WorkqueueError


def test_length_includes_the_ready_ones(stage, client):
    scene = stage(ordered=True, concurrency=4)
    ids = scene.fill("a1 a2 a3") | scene.fill("a4", delay="1h")
    assert scene.queue.length() == asyncio.run(scene.queue.alength()) == 3
    assert scene.counts() == (3, 0, 1)
    with scene.holding():
        scene.expect("a1")
        assert (scene.queue.length(), scene.admin.stats().entries, client.xlen(KEY)) == (3, 1, 1)
        assert scene.counts() == (2, 1, 1)
        for name, status in {"a1": "processing", "a2": "pending", "a4": "pending"}.items():
            scene.expect_status(ids[name], status)


def test_the_age_of_the_oldest_ready_message_includes_the_backlog(stage_queue):
    scene = stage_queue()
    scene.fill("a1")
    scene.outwait(0.05)
    scene.fill("b1", priority=1)
    assert scene.admin.stats().oldest_ready_age >= 0.049


def test_a_dedup_key_holds_while_its_message_is_in_the_backlog(stage):
    scene = stage(ordered=True, poll_interval="10ms")
    scene.fill("a1")
    first = scene.fill("a2", dedup="key")["a2"]
    with scene.holding():
        scene.expect("a1")
        assert scene.put("again", dedup="key") == first
        assert scene.queue.cancel(first)
        assert scene.put("again", dedup="key") != first


def test_drain_says_what_is_held_back(stage):
    scene = stage(partition_rate="1/h")
    scene.fill("a1 a2 a3")
    with scene.holding():
        scene.end("a1")
    with pytest.raises(TimeoutError, match=r"2 ready|has not started"):
        scene.drain(timeout=0.2)


def test_status_shows_the_backlog_and_burst_works_it_off(stage_queue, fleet, ask):
    fleet.write_app("""
        @Queue("q", str).consumer(ordered=True, partition_rate="1/200ms")
        def handle(name):
            record("run", name=name)
    """)
    scene = stage_queue()
    scene.fill("a1 a2 a3"), scene.fill("a4", delay="1h")
    shown = ask("status", app=None)["queues"][KEY]
    assert_has(shown, {"ready": 3, "running": 0, "delayed": 1, "entries": 0})
    assert fleet.run("--burst").returncode == 0
    assert [each.name for each in fleet.records("run")] == ["a1", "a2", "a3"]


def test_a_full_server_refuses_an_enqueue_whole_and_is_still_drained(start_redis):
    server = start_redis()
    scene = Scene("queue", server.url, server.client(), ordered=True)
    scene.fill("a1 a2 a3")
    scene.put("v1", debounce="row", priority=-1)
    scene.client.config_set("maxmemory", 1)
    for options in ({"partition": "a"}, {"priority": 1}, {"debounce": "other row"}):
        with pytest.raises(WorkqueueError, match="memory"):
            scene.put("refused", **options)
    assert sorted(scene.drain()) == ["a1", "a2", "a3", "v1"]
    scene.expect_nothing_left()


def test_everything_works_on_cluster_in_the_queues_own_slot(cluster):
    def handle(name, lease):
        slots.update(scene.client.cluster("KEYSLOT", key) for key in scene.client.keys("*"))
        if (name, lease.delivery) == ("1", 1):
            fail(lease)

    owner, other, _ = cluster.split(KEY)
    slots, options = set(), {"ordered": True, "partition_rate": "2/20ms"}
    scene = Scene("task", url_of(other), owner.client(), handle, **options)
    scene.put("plain")
    for name in "123":
        scene.put(name, partition="{elsewhere}", priority=1, expires="1h")
    scene.put("v1", debounce="}{x}"), scene.put("v2", debounce="}{x}", delay="1ms")

    started = scene.drain()
    assert [name for name in started if name.isdigit()] == ["1", "1", "2", "3"]
    assert sorted(name for name in started if not name.isdigit()) == ["plain", "v2"]
    assert len(slots) == 1
    scene.expect_nothing_left()
