"""Joins with real processes: crashes, dead producers, traces and the commands."""

import os
import signal
import sys

import pytest
from opentelemetry.sdk.trace import TracerProvider

from tests.support import stays
from tests.support.collector import over_http
from tests.workers.features.joins.scenes import ends_clean, entry_of
from workers.testing import drain

APP = """
    from workers import Join

    tasks = TaskQueue("jobs", concurrency=4, max_crashes=2, poll_interval="100ms")

    @tasks.task
    def member(number: int) -> int:
        if number < 0:
            os._exit(9)
        if number == 50:
            record("halfway")
            hold()
        return 10 * number

    @tasks.task
    def callback(name: str) -> None:
        record(name, results=list(current_lease().join.results()))

    def join(*numbers):
        then, otherwise = callback.prepare("then"), callback.prepare("otherwise")
        return Join(map(member.prepare, numbers), then=then, otherwise=otherwise)
"""
DYING_PRODUCER = """
import os, signal, sys, threading
import pytest
from tests.workers.features.joins.scenes import Scene, before_script

die = lambda: os.kill(os.getpid(), signal.SIGKILL)
before_script(pytest.MonkeyPatch(), sys.argv[1], int(sys.argv[2]), die)
Scene(threading.Event()).join(*range(700)).enqueue()
"""


def test_a_member_that_is_parked_for_crashing_leads_to_otherwise(app, fleet):
    app(APP).join(1, -1, 3).enqueue()
    fleet.start()
    assert fleet.wait_for("otherwise")[0].results == [10, None, 30]
    assert not fleet.records("then")


def test_a_killed_worker_changes_no_result(app, fleet, client):
    app(APP).join(*range(100)).enqueue()
    fleet.start()
    (halfway,) = fleet.wait_for("halfway")

    os.kill(halfway.pid, signal.SIGKILL)
    fleet.release()

    ends_clean(client)
    assert [each.results for each in fleet.records("then")] == [list(range(0, 1000, 10))]


def die_before(fleet, script, call):
    producer = fleet.launch([sys.executable, "-c", DYING_PRODUCER, script, str(call)])
    assert producer.wait() == -signal.SIGKILL, producer.log


def test_a_half_stored_join_is_seen_never_fires_and_expires(scene, fleet, ask, client, work):
    die_before(fleet, "StoreJoin", 3)
    work(scene.tasks)

    (join,) = ask("joins", "list", "jobs")
    assert (join["status"], join["total"]) == ("storing", 700)
    stays(lambda: not scene.started and not client.xlen("jobs"), 0.2)
    keys = client.keys("*:join:*")
    assert [200 < client.ttl(key) <= 300 for key in keys] == [True, True]

    for key in keys:
        client.pexpire(key, 1)
    ends_clean(client)
    assert scene.calls == []


def test_workers_start_the_members_that_a_dead_producer_left(scene, fleet, client, work):
    die_before(fleet, "StartJoin", 1)
    assert client.xlen("jobs") == 200
    work(scene.tasks)

    ends_clean(client)
    assert scene.started == list(range(700))
    assert scene.calls == [("then", 700, 0, list(range(0, 7000, 10)))]


def test_one_trace_runs_from_the_producer_through_the_members_to_then(app, fleet):
    join = app(APP).join(1, 2)
    with TracerProvider().get_tracer("shop").start_as_current_span("request") as request:
        join.enqueue()

    with over_http() as collector:
        assert fleet.start("--burst", env=collector.env).wait() == 0

    trace = f"{request.get_span_context().trace_id:032x}"
    runs = [span.trace_id.hex() for span in collector.spans if span.name == "process jobs"]
    assert (runs, len(fleet.records("then"))) == ([trace] * 3, 1)


@pytest.fixture
def stuck(scene, client):
    """A join that waits for one parked member and three delayed ones, and the former's id."""
    delayed = [scene.member.using(delay="1h").prepare(3)] * 3
    handle = scene.join(1, scene.member.prepare(2, "reject"), *delayed, otherwise=False).enqueue()
    parked = entry_of(client, 2)
    drain(scene.tasks, leave_delayed=True)
    return handle, parked


def test_the_commands_show_what_a_join_waits_for(stuck, fleet, ask):
    handle, parked = stuck

    (listed,) = ask("joins", "list")
    shown = fleet.run("joins", "show", handle.id).stdout

    counts = {"id": handle.id, "queue": "jobs", "status": "open", "total": 5, "succeeded": 1}
    assert counts.items() <= listed.items()
    assert {"queue": "jobs", "id": parked, "state": "parked"} in listed["waits_for"]
    assert f"{parked} of jobs (parked)" in shown
    assert "of jobs (delayed)" in shown
    assert f"{parked} of jobs (parked)" in fleet.run("joins", "list", "jobs").stdout


def test_the_cancel_command_says_whether_it_did(stuck, fleet, ask, refused):
    handle, _ = stuck

    assert ask("joins", "cancel", handle.id) == {"id": handle.id, "cancelled": True}

    assert (handle.state().status, handle.state().failed) == ("cancelled", 4)
    again = fleet.run("joins", "cancel", handle.id)
    assert (again.returncode, "already ended" in again.stderr) == (1, True)
    assert "no join '{x}'" in refused("joins", "show", "{x}")


@pytest.mark.parametrize("action", ["delete", "park"])
def test_an_operators_removal_of_a_member_leads_to_otherwise(scene, client, command, action):
    scene.join(1).enqueue()
    assert command("messages", action, "jobs", entry_of(client, 1)).status == 0
    assert b"otherwise" in client.xrange("jobs")[0][1][b"data"]
    drain(scene.tasks)
    assert scene.calls == [("otherwise", 0, 1, [None])]
