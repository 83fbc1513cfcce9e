"""Remote control and events."""

import threading
from itertools import takewhile

import pytest
from celery.exceptions import TaskRevokedError

from tests.support import wait_until
from tests.support.waiting import PATIENCE


def ask(proj, command):
    inspect = proj.app.control.inspect(["one@here"], timeout=1)
    return wait_until(lambda: getattr(inspect, command)())["one@here"]


def test_it_answers_while_every_slot_is_full(proj, fleet):
    later, done = proj.send("add", 1, countdown=3600), proj.send("add", 2)
    replica = proj.start("-n", "one@here")
    done.get(PATIENCE)
    running = proj.send("held")
    (start,) = fleet.wait_for("held")

    assert ask(proj, "ping") == {"ok": "pong"}
    assert [(each["id"], each["worker_pid"]) for each in ask(proj, "active")] == [
        (running.id, start.pid)
    ]
    assert [each["request"]["id"] for each in ask(proj, "scheduled")] == [later.id]
    assert ask(proj, "reserved") == []
    assert "held" in ask(proj, "registered")
    assert [each["name"] for each in ask(proj, "active_queues")] == ["celery"]
    wait_until(lambda: ask(proj, "stats")["total"] == {"add": 1})
    assert ask(proj, "stats")["pool"]["processes"] == [start.pid]
    assert (
        "error" in proj.app.control.pool_grow(reply=True, limit=1, timeout=PATIENCE)[0]["one@here"]
    )
    fleet.release()
    proj.app.control.shutdown()
    assert replica.wait() == 0


def test_a_revoked_task_does_not_run_even_after_a_deploy(proj, fleet):
    old = proj.start("-n", "one@here")
    ask(proj, "ping")
    proj.app.control.revoke("chosen", reply=True, limit=1, timeout=PATIENCE)
    old.stop()

    proj.send("add", 1, task_id="chosen")
    proj.start()

    assert [(each.id, each.terminated) for each in fleet.wait_for("task_revoked")] == [
        ("chosen", False)
    ]
    assert fleet.records("add") == []


def test_terminate_stops_a_running_task_and_no_other(proj, fleet):
    proj.start("-c", "2", "-n", "one@here")
    ask(proj, "ping")
    doomed, spared = proj.send("held"), proj.send("held")
    fleet.wait_for("held", 2)

    doomed.revoke(terminate=True)

    with pytest.raises(TaskRevokedError):
        doomed.get(PATIENCE)
    fleet.release()
    assert spared.get(PATIENCE) is None
    assert [(each.id, each.terminated) for each in fleet.wait_for("task_revoked")] == [
        (doomed.id, True)
    ]


@pytest.mark.parametrize("by_flag", [True, False])
def test_events_are_sent_for_flower(proj, by_flag):
    events, connection = [], proj.app.connection()
    receiver = proj.app.events.Receiver(connection, handlers={"*": lambda e: events.append(e)})
    thread = threading.Thread(target=receiver.capture, kwargs={"wakeup": False}, daemon=True)
    thread.start()
    try:
        proj.start("-n", "one@here", *["-E"] * by_flag)
        wait_until(lambda: any(each["type"] == "worker-heartbeat" for each in events))
        if not by_flag:
            assert proj.app.control.enable_events(reply=True, limit=1, timeout=PATIENCE)
        result = proj.send("add", 1)
        wait_until(lambda: any(each["type"] == "task-succeeded" for each in events))
    finally:
        receiver.should_stop = True
        thread.join()
        connection.release()

    found = [(each["type"], each["hostname"]) for each in events if each.get("uuid") == result.id]
    assert found == [(f"task-{name}", "one@here") for name in ("received", "started", "succeeded")]


def test_it_listens_before_it_says_that_it_is_online(proj, client):
    with client.monitor() as monitor:
        proj.start()
        commands = (each["command"] for each in monitor.listen())
        before = list(takewhile(lambda command: "worker.online" not in command, commands))

    assert any(each.startswith("PSUBSCRIBE") and "pidbox" in each for each in before)
