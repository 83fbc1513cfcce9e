"""Every way in which a member can end, and what then becomes of its join."""

import asyncio

import pytest

from tests.support import stays, wait_until
from tests.support.letters import clear_dead, dead_ids
from tests.support.tasks import leftovers
from tests.support.wire import PlainConsumer
from tests.workers.features.joins.scenes import Scene, ends_clean, entry_of
from workers import Join, JoinState, UnknownMessageError, current_lease
from workers.testing import drain

ONE_FAILED = [("otherwise", 2, 1, [10, None, 30])]


def test_then_runs_once_and_only_after_the_last_member(scene, work, go, client):
    handle = scene.join(scene.member.prepare(1, "hold"), 2, 3).enqueue()
    work(scene.tasks)
    wait_until(lambda: scene.started)
    assert (handle.state(), client.xlen("jobs")) == (JoinState(3, 0, 0, "open"), 3)

    go.set()

    ends_clean(client)
    assert scene.calls == [("then", 3, 0, [10, 20, 30])]
    with pytest.raises(UnknownMessageError, match=handle.id):
        handle.state()
    assert not handle.cancel()
    assert not leftovers(client)


def test_an_empty_join_fires_at_once(scene, client):
    assert scene.join().enqueue().state() == JoinState(0, 0, 0, "succeeded")
    drain(scene.tasks)
    assert (scene.calls, leftovers(client)) == ([("then", 0, 0, [])], [])


@pytest.fixture(params=["cancel", "cancel delayed", "expire", "xdel", "plain consumer"])
def lose_a_member(request, scene, client):
    """Enqueue a join of three, whose second member will never succeed and is not parked."""

    def enqueue(**callbacks):
        options = {"expire": {"expires": "1ms"}, "cancel delayed": {"delay": "1h"}}
        second = scene.member.using(**options.get(request.param, {})).prepare(2)
        handle = scene.join(1, second, 3, **callbacks).enqueue()
        match request.param:
            case "cancel":
                assert scene.tasks.cancel(entry_of(client, 2))
            case "cancel delayed":
                assert scene.tasks.cancel(client.zrange("{jobs}:wq1:delayed", 0, 0)[0].decode())
            case "expire":
                expires = int(client.xrange("jobs")[1][1][b"wq1.expires"])
                wait_until(lambda: client.time() > divmod((expires + 100) * 1000, 10**6))
            case "xdel":
                client.xdel("jobs", entry_of(client, 2))
            case "plain consumer":
                plain = PlainConsumer(client, timeout=60)
                first, second = plain.take(2)
                plain.settle([second])
                client.xclaim("jobs", "workqueue", "plain", 0, [first], idle=3_600_000)
        return handle

    return enqueue


def test_a_lost_member_leads_to_otherwise(lose_a_member, scene, work, client):
    lose_a_member()
    work(scene.tasks)
    ends_clean(client)
    assert scene.calls == ONE_FAILED


def test_without_otherwise_a_lost_member_fails_the_join(lose_a_member, scene, work, client):
    handle = lose_a_member(otherwise=False)
    work(scene.tasks)

    wait_until(lambda: handle.state() == JoinState(3, 2, 1, "failed"))

    (record,) = leftovers(client)
    assert 86_000 < client.ttl(record) <= 86_400
    assert (client.xlen("jobs"), scene.calls, handle.cancel()) == (0, [], False)


@pytest.mark.parametrize("does", ["reject", "raise"])
def test_a_parked_member_leads_to_otherwise_and_counts_only_once(scene, admin, client, does):
    scene.join(1, scene.member.prepare(2, does), 3).enqueue()
    parked = entry_of(client, 2)
    drain(scene.tasks, raise_errors=False)
    assert scene.calls == ONE_FAILED

    scene.is_mended = True
    assert clear_dead(admin, "retry", [parked]) == [parked]
    drain(scene.tasks)

    assert (scene.calls, leftovers(client)) == (ONE_FAILED, [])


@pytest.fixture
def parked(scene, client, work):
    """A join with no `otherwise`, and the id of the parked member that it waits for."""
    handle = scene.join(1, scene.member.prepare(2, "reject"), 3, otherwise=False).enqueue()
    member = entry_of(client, 2)
    work(scene.tasks)
    wait_until(lambda: not client.xlen("jobs"))
    return handle, member


def test_sending_a_parked_member_back_completes_the_join(parked, scene, admin, client):
    handle, member = parked
    stays(lambda: handle.state() == JoinState(3, 2, 0, "open"), 0.2)  # through several sweeps

    scene.is_mended = True
    clear_dead(admin, "retry", [member])

    ends_clean(client)
    assert scene.calls == [("then", 3, 0, [10, 20, 30])]


def test_purging_a_parked_member_fails_the_join(parked, admin):
    handle, member = parked
    clear_dead(admin, "purge", [member])
    assert handle.state() == JoinState(3, 2, 1, "failed")


def test_a_join_that_waits_for_a_parked_member_can_be_cancelled(parked):
    handle, _ = parked
    assert handle.cancel()
    assert handle.state() == JoinState(3, 2, 1, "cancelled")


def test_a_parked_member_does_not_keep_a_failed_join_open(scene, work, client):
    members = scene.member.prepare(1, "reject"), scene.member.using(delay="1h").prepare(2)
    handle = scene.join(*members, otherwise=False).enqueue()
    work(scene.tasks)
    wait_until(lambda: not client.xlen("jobs"))

    scene.tasks.cancel(client.zrange("{jobs}:wq1:delayed", 0, 0)[0].decode())

    wait_until(lambda: handle.state() == JoinState(2, 0, 2, "failed"))


def test_cancel_reaches_every_member_and_waits_for_the_running_one(scene, work, go, client):
    delayed, later = scene.member.using(delay="1h"), scene.member.using(delay="1h", priority=1)
    waiting = [delayed.prepare(3), *[later.prepare(4)] * 600]
    handle = scene.join(1, scene.member.prepare(2, "hold"), *waiting).enqueue()
    work(scene.tasks)
    wait_until(lambda: 2 in scene.started and handle.state().succeeded)

    assert (asyncio.run(handle.acancel()), handle.cancel()) == (True, False)
    assert asyncio.run(handle.astate()) == JoinState(603, 1, 601, "open")

    go.set()
    ends_clean(client)
    assert scene.calls == [("otherwise", 1, 602, [10] + [None] * 602)]


def test_the_sweep_does_not_pause_while_it_finds_vanished_members(redis_url, go, work, client):
    scene = Scene(go, poll_interval="20s", visibility_timeout="5m")
    scene.join(*range(1000)).enqueue()
    client.xtrim("jobs", 0, approximate=False)
    work(scene.tasks)
    assert wait_until(lambda: scene.calls) == [("otherwise", 0, 1000, [None] * 1000)]


def test_results_last_while_the_callback_is_retried_and_parked(scene, admin, client):
    seen = []

    @scene.tasks.task
    def merge() -> None:
        seen.append(list(current_lease().join.results()))
        assert len(seen) > 2

    handle = Join([scene.member.prepare(1)], then=merge.prepare()).enqueue()
    drain(scene.tasks, raise_errors=False)
    state = handle.state()
    assert (state.status, list(state.results())) == ("succeeded", [10])

    clear_dead(admin, "retry", dead_ids(admin))
    drain(scene.tasks)

    assert (seen, leftovers(client)) == ([[10]] * 3, [])
    with pytest.raises(UnknownMessageError, match="until its callback ends"):
        list(state.results())


def test_the_callbacks_ack_removes_the_join_with_no_sweep(redis_url, go, client):
    scene = Scene(go, callbacks="merges")
    scene.join(1).enqueue()
    drain(scene.tasks)
    drain(scene.callbacks)
    assert (len(scene.calls), leftovers(client)) == (1, [])


@pytest.mark.parametrize("how", ["cancel", "xdel"])
def test_nothing_is_left_of_a_join_whose_callback_never_runs(redis_url, go, work, client, how):
    scene = Scene(go, callbacks="merges")
    scene.join(1).enqueue()
    work(scene.tasks)
    ((entry, _),) = wait_until(lambda: client.xrange("merges"))

    scene.callbacks.cancel(entry.decode()) if how == "cancel" else client.xdel("merges", entry)

    ends_clean(client)
