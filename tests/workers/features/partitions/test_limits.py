"""`partition_max_running` and `partition_rate`."""

import pytest

from tests.support import wait_until
from tests.support.scene import GROUP, KEY, leftovers, retry_in

BLOCKED = f"{{{KEY}}}:wq1:blocked"


def test_max_running_holds_for_each_partition_across_workers(stage, client):
    scene = stage(partition_max_running=2, concurrency=3)
    scene.fill("a1 a2 a3 a4 b1 b2 b3")
    with scene.holding(), scene.holding():
        scene.expect("a1 a2 b1 b2")
        assert client.xpending(KEY, GROUP)["pending"] == 4
        scene.end("a2")
        scene.expect("a1 a3 b1 b2")
    scene.drain()
    scene.expect_nothing_left()


def test_a_retry_holds_no_place_while_it_waits_and_needs_one_when_due(stage):
    scene = stage(partition_max_running=1, concurrency=4)
    scene.fill("a1 a2")
    with scene.holding():
        scene.end("a1", retry_in("1h"))
        scene.expect("a2")
        scene.skip(3601)
        scene.fill("b1")
        scene.expect("a2 b1")
        assert sum(scene.counts()) == 3
        scene.end("a2")
        scene.expect("a1 b1")
    scene.expect_nothing_left()


def test_a_retry_that_has_no_place_holds_up_no_other_retry(stage_queue):
    scene = stage_queue(partition_max_running=1, concurrency=2)
    scene.fill("a1 a2 a3 a4 b1")
    with scene.holding():
        for name in ("a1", "a2", "a3"):
            scene.end(name, retry_in("1h"))
        scene.expect("a4 b1")
        scene.end("b1", retry_in("2h"))
        scene.expect_counts(running=1, delayed=4)
        scene.skip(7201)
        scene.expect("a4 b1")


def test_a_full_partition_does_not_hold_up_lower_priorities(stage):
    scene = stage(partition_max_running=1, concurrency=4)
    scene.fill("a1 a2", priority=9), scene.fill("b1", priority=-9), scene.put("plain")
    with scene.holding():
        scene.expect("a1 b1 plain")


@pytest.mark.parametrize("ordered", [False, True])
def test_the_rate_holds_for_each_partition_and_outlives_workers_and_backlog(stage, ordered):
    scene = stage(partition_rate="2/h", ordered=ordered, concurrency=8)
    scene.fill("a1 a2 b1")
    scene.drain()
    scene.fill("a3 b2 b3 c1")
    with scene.holding():
        scene.expect("b2 c1")
        scene.end("b2")
        scene.expect("c1")
        scene.expect_counts(ready=2, running=1)


@pytest.mark.parametrize("ordered", [False, True])
def test_a_retry_is_a_start(stage, ordered):
    scene = stage(partition_rate="2/h", ordered=ordered)
    scene.fill("a1")
    with scene.holding():
        scene.end("a1", retry_in(0))
        scene.end("a1", retry_in(0))
        scene.expect()
        scene.fill("b1")
        scene.expect("b1")


@pytest.mark.parametrize("ordered", [False, True])
def test_a_claim_that_never_starts_uses_up_none_of_the_rate(stage, monkeypatch, ordered):
    slack = iter([-1])  # so the first claim is too late to start, and is given back
    monkeypatch.setattr(
        "workers.engine.source.arrivals.partition_slack", lambda rate: next(slack, 60)
    )
    scene = stage(partition_rate="1/h", ordered=ordered)
    scene.fill("a1 a2")
    with scene.holding():
        scene.end("a1")
        scene.expect()


def test_a_limited_partition_goes_on_unasked_and_then_leaves_nothing(stage):
    scene = stage(partition_rate="2/100ms", concurrency=8)
    began = scene.now()
    scene.fill("a1 a2 a3 a4 a5")
    assert len(scene.drain()) == 5
    assert scene.now() - began >= 0.2
    scene.expect_nothing_left()  # with no worker to tidy up


def test_cancelling_all_that_waits_for_the_rate_leaves_only_what_expires(stage, client):
    scene = stage(partition_rate="1/h")
    waiting = scene.fill("a1 a2")["a2"]
    with scene.holding():
        scene.end("a1")
        scene.expect_counts(ready=1)
        wait_until(lambda: scene.queue.cancel(waiting))
    lasting = {key.decode() for key in client.keys("*") if not 0 < client.ttl(key) <= 3601}
    assert not {name for name in leftovers(client) if "{q}:wq1:" + name in lasting}


def test_a_partition_under_a_slow_rate_is_looked_at_again_within_a_minute(stage, client):
    """By then a deploy may have raised the rate."""
    scene = stage(partition_rate="1/h", concurrency=2)
    scene.fill("a1 a2")
    with scene.holding():
        ((_, until),) = wait_until(lambda: client.zrange(BLOCKED, 0, -1, withscores=True))
        assert until / 1000 <= client.time()[0] + 61
