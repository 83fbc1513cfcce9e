import os
import signal

import pytest

from workers import Queue

pytestmark = pytest.mark.fresh_python

pytest.importorskip("watchfiles")

APP = """
@Queue("q", int).consumer()
def handle(number):
    record("start", number=number, version={version})
    hold()
    record("end", number=number)
"""


@pytest.mark.quick
def test_a_change_drains_the_fleet_and_starts_the_new_code(fleet):
    fleet.write_app(APP.format(version=1))
    Queue("q", int).enqueue_many([1, 2])
    replica = fleet.start("--reload")
    fleet.wait_for("start")

    fleet.write_app(APP.format(version=2))
    replica.wait_for_log("app.py changed")
    replica.wait_for_log("stopping: draining")
    fleet.release()
    fleet.wait_for("end", 2)

    assert [(each.number, each.version) for each in fleet.records("start")] == [(1, 1), (2, 2)]
    os.killpg(replica.pid, signal.SIGINT)
    assert replica.wait() == 0


def test_a_syntax_error_is_survived_and_producers_keep_the_embedded_server(fleet, monkeypatch):
    monkeypatch.delenv("WORKQUEUE_REDIS_URL")
    fleet.release()
    fleet.write_app(APP.format(version=1))
    replica = fleet.start("--reload", redis_url=None)
    replica.wait_for_workers()

    fleet.write_app("def broken(:")
    replica.wait_for_log("waiting for a change")
    Queue("q", int).enqueue(1)
    fleet.write_app(APP.format(version=3))

    fleet.wait_for("start", version=3)
    assert "SyntaxError" in replica.log
    assert replica.stop() == 0
    assert not (fleet.directory / ".workqueue" / "redis.sock").exists()
