"""Where an expiry meets joins, deploys, debounce and dedup keys."""

import pytest

from tests.support import wait_until
from tests.support.scene import GROUP, KEY, fail, retry_in
from workers import Join, Worker
from workers.broker.leases import LeaseStore
from workers.declarations.options import FleetSettings
from workers.redis.connection import Connection

LIFE = 0.6


@pytest.mark.parametrize("follower", [{"partition": "b"}, {"priority": -1}, {"debounce": "row"}])
@pytest.mark.parametrize("member", [{}, {"partition": "a"}])
def test_the_callback_of_an_expired_member_is_not_passed_over(stage, member, follower):
    scene = stage(concurrency=4)
    members = [scene.prepare("member", expires="1ms", **member)]
    Join(members, then=scene.prepare("then"), otherwise=scene.prepare("otherwise")).enqueue()
    if not member:
        follower |= {"priority": -1}  # or it would go first
    scene.put("follower", **follower)
    scene.outwait(0.005)

    assert sorted(scene.drain()) == ["follower", "otherwise"]
    scene.expect_nothing_left()


def between_steps(lease):
    lease.step("second", lambda: None)


def interrupt(scene, how, **options):
    """Start a message, and stop its worker once it has expired."""
    with scene.holding() as worker:
        message_id = scene.put("long", expires=LIFE, **options)
        scene.lease("long").step("first", lambda: None)
        scene.outwait(LIFE)
        worker.await_quiescent(0)
        scene.end("long", how)
    return message_id


@pytest.mark.parametrize("how", [between_steps, fail, retry_in(0)])
@pytest.mark.parametrize("ordered", [False, True])
def test_a_run_that_a_deploy_interrupted_goes_on_past_its_expiry(stage_queue, how, ordered):
    scene = stage_queue(ordered=ordered)

    interrupt(scene, how, partition="tenant")

    assert scene.drain() == ["long", "long"]
    scene.expect_nothing_left()


@pytest.mark.parametrize("crashed", [False, True])
def test_so_does_one_whose_worker_was_killed(stage_queue, client, crashed):
    scene = stage_queue()
    options = FleetSettings().for_queue(KEY)
    killed = LeaseStore(Connection(scene.admin.address, "test"), KEY, options, "wq:killed")
    killed.create_group()
    scene.put("long", expires="1ms")
    client.xreadgroup(GROUP, "wq:killed", {KEY: ">"})
    scene.outwait(0.005)

    killed.release(crashed=crashed)

    assert scene.drain() == ["long"]


@pytest.mark.parametrize("how", [fail, retry_in(0)])
def test_once_it_has_come_to_its_own_end_it_expires(stage, how):
    scene = stage()
    message_id = interrupt(scene, between_steps)

    scene._handler = lambda name, lease: how(lease)
    with Worker(scene.queue):
        scene.expect_nothing_left()

    assert scene.started == ["long", "long"]
    scene.expect_status(message_id, "expired")


def test_an_interrupted_run_keeps_its_dedup_key(stage_queue):
    scene = stage_queue()

    message_id = interrupt(scene, between_steps, dedup="row")

    assert scene.put("again", dedup="row") == message_id


def test_a_failed_run_does_not_give_way_to_a_successor_that_has_expired(stage):
    scene = stage()
    scene.put("v1", debounce="row")
    with scene.holding():
        scene.lease("v1")
        successor = scene.put("v2", debounce="row", expires="1ms")
        scene.outwait(0.005)
        scene.end("v1", fail)
        wait_until(lambda: scene.started == ["v1", "v1"])
        scene.end("v1")
        scene.expect_status(successor, "expired")
        scene.expect_nothing_left()

    assert scene.started == ["v1", "v1"]


def test_a_callback_does_not_replace_a_message_that_the_same_poll_has_claimed(stage):
    scene = stage(concurrency=4)
    scene.put("v1", debounce="row")
    members = [scene.prepare("member", expires="1ms", partition="a")]
    otherwise = scene.prepare("v2", debounce="row")
    Join(members, then=scene.prepare("then"), otherwise=otherwise).enqueue()
    scene.outwait(0.005)

    with scene.holding():
        scene.expect("v1")
        scene.end("v1")
        scene.end("v2")
        scene.expect_nothing_left()


def test_a_letter_is_not_dropped_for_a_newer_message_that_has_expired(stage):
    scene = stage()
    letter = scene.put("v1", debounce="row")
    assert [*scene.admin.act_on_messages("park", {letter: None})] == [(letter, "done")]
    scene.put("v2", debounce="row", expires="1ms")
    scene.outwait(0.005)

    scene.send_back(letter)

    assert scene.drain() == ["v1"]
