"""The figures of real fleets, whose workers crash, time out, are recycled and are killed."""

import json

from tests.support import wait_until
from tests.support.figures import admin_of, counts_of, rows_of
from tests.support.scene import eventually
from tests.support.tasks import send

APP = """
import ctypes
from workers import TaskQueue

tasks = TaskQueue("jobs", backoff=0, max_attempts=1)

@tasks.task(name="fine")
def fine(): ...

@tasks.task(name="held")
def held():
    record("held")
    hold()

@tasks.task(name="poison")
def poison():
    os._exit(1)

@tasks.task(name="hung", timeout=0.3)
def hung():
    hold("never")

@tasks.task(name="greedy", timeout=0.3)
def greedy():
    ctypes.PyDLL(None).sleep(60)
"""


def test_crashes_timeouts_and_recycling_lose_no_run_and_blame_no_neighbour(fleet, client, admin):
    fleet.write_app(APP)
    for task in ["fine"] * 30 + ["poison"] + ["fine"] * 30 + ["hung", "greedy"]:
        send(client, task)

    assert fleet.start("--burst", recycle_after_messages=20, max_crashes=3).wait(90) == 0

    assert counts_of(admin) == {
        "fine": {"succeeded": 60},
        "poison": {"failed": 3, "crashed": 3},
        "hung": {"failed": 1, "timed_out": 1},
        "greedy": {"failed": 1, "timed_out": 1},
    }
    rows = rows_of(admin)
    assert min(rows["hung"]["max"], rows["greedy"]["max"]) >= 0.3
    assert rows["poison"]["p95"] is None
    assert not client.exists("{jobs}:wq1:figures:open")


def test_a_killed_replica_loses_no_count_and_its_death_is_no_failure(fleet, client, admin):
    fleet.write_app(APP.replace("backoff=0", "backoff=0, concurrency=3"))
    fleet.settings |= {"visibility_timeout": "2s"}
    for task in ["fine"] * 5 + ["held"]:
        send(client, task)
    first = fleet.start()
    fleet.wait_for("held")
    wait_until(lambda: client.xlen("jobs") == 1)
    send(client, "hung")
    wait_until(lambda: b"TimeoutError" in b"".join(client.hvals("{jobs}:wq1:workers")))

    first.kill()
    assert counts_of(admin) == {"fine": {"succeeded": 5}}
    fleet.release()
    send(client, "fine")
    fleet.start()

    eventually(
        lambda: counts_of(admin),
        {"fine": {"succeeded": 6}, "held": {"succeeded": 1}, "hung": {"failed": 1, "timed_out": 1}},
    )


def test_a_plain_consumers_crash_is_its_handlers_whatever_the_payload(fleet, client, redis_url):
    fleet.write_app('Queue("plain", dict).consumer(max_crashes=1)(lambda message: os._exit(1))')
    client.xadd("plain", {"data": json.dumps({"task": "only a field", "args": {}})})

    assert fleet.start("--burst").wait() == 0

    assert counts_of(admin_of(redis_url, "plain")) == {"(handler)": {"failed": 1, "crashed": 1}}
