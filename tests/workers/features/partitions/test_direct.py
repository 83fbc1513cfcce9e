"""A message that goes straight into the stream starts just when it would have from the backlog."""

import json

import pytest

from tests.support import wait_until
from tests.support.scene import KEY, PREFIX


@pytest.fixture
def busy(stage, client):
    """Makes a scene whose only slot is taken, and whose next message may go straight in."""

    def make(**options):
        scene = stage(**options)
        holding = scene.holding()
        holding.__enter__()
        ends.append(holding)
        scene.put("x", partition="x")
        scene.expect("x")
        assert client.get(PREFIX + "direct:allowed") == b"1"
        return scene

    ends = []
    yield make
    for holding in ends:
        holding.__exit__(None, None, None)


def goes_straight_in(client, scene, name, **options):
    message_id = scene.put(name, **options)
    assert client.xrange(KEY, message_id, message_id)
    return message_id


def run_all(scene):
    scene.let_go()
    scene.expect_nothing_left()
    return " ".join(scene.started[1:])


def test_a_higher_priority_that_follows_passes_it(busy, client):
    scene = busy()
    goes_straight_in(client, scene, "low", priority=1)
    scene.put("high", priority=9)
    scene.put("lower", partition="a")

    assert run_all(scene) == "high low lower"


def test_a_negative_priority_lets_a_plain_message_pass(busy):
    scene = busy()
    scene.put("last", priority=-1)
    scene.put("plain")

    assert run_all(scene) == "plain last"


def test_a_priority_does_not_queue_behind_plain_messages(busy):
    scene = busy()
    scene.put("plain")
    scene.put("urgent", priority=1)

    assert run_all(scene) == "urgent plain"


def test_it_keeps_its_id_and_its_place_in_an_ordered_partition(busy, client):
    scene = busy(ordered=True)
    first = goes_straight_in(client, scene, "a1", partition="a")
    scene.fill("a2 a3")
    scene.end("x")

    assert scene.lease("a1").id == first
    assert run_all(scene) == "a1 a2 a3"


def test_a_producer_that_does_not_recall_it_cannot_pass_it(busy, client):
    scene = busy(ordered=True)
    goes_straight_in(client, scene, "a1", partition="a")
    note = client.getdel(PREFIX + "direct")
    scene.fill("a2 a3")
    client.set(PREFIX + "direct", note)

    assert run_all(scene) == "a1 a2 a3"


def test_it_holds_its_partitions_place(stage, client):
    scene = stage(ordered=True, concurrency=4)
    with scene.holding():
        scene.fill("x1")
        scene.end("x1")
        goes_straight_in(client, scene, "a1", partition="a")
        scene.expect("a1")
        scene.fill("a2")
        scene.expect("a1")
        scene.end("a1")
        scene.expect("a2")


@pytest.mark.parametrize("is_recalled", [False, True])
def test_it_can_be_cancelled(busy, client, is_recalled):
    scene = busy()
    message_id = goes_straight_in(client, scene, "a1", partition="a")
    if is_recalled:
        scene.fill("b1")

    assert scene.queue.cancel(message_id)

    assert run_all(scene) == "b1" * is_recalled


def test_none_does_beside_a_worker_of_the_release_before(stage, client):
    scene = stage(visibility_timeout="1h")
    record = {"visibility": 3_600_000, "seen": scene.now() * 1000}
    client.hset(PREFIX + "workers", "wq:old:1", json.dumps(record))
    with scene.holding():
        scene.fill("x1")
        wait_until(lambda: scene.started)

        scene.fill("a1")

        assert client.zcard(PREFIX + "backlog") == 1
