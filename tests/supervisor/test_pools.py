"""Pools under a supervisor."""

import json
import os
import signal
import sys

import pytest

from tests.support import free_port, wait_until
from tests.support.letters import dead_ids
from tests.support.scraping import scrape
from workers import Queue
from workers.broker.inspect.admin import Admin
from workers.redis.address import parse_address

APP = """
import ctypes
from workers import Pool

def handle(message, lease):
    record("start", queue=lease.queue, message=message, failures=lease.failures)
    if message == "poison":
        hold(f"poison-{{lease.delivery}}")
        os._exit(1)
    if message == "gil":
        ctypes.PyDLL(None).sleep(3)
    if message == "held":
        hold()
    record("done", queue=lease.queue, message=message, lost=lease.lost)

queues = [Queue(key, str) for key in "abc"]
for queue in queues:
    queue.consumer({options})(handle)
"""
POOL = "pool = Pool('small', queues[:2], concurrency=2)\n"


@pytest.fixture
def queues(redis_url):
    return [Queue(key, str) for key in "abc"]


def letters_of(url, key):
    admin = Admin(parse_address(url), key, "workqueue")
    return list(admin.dead_letters(dead_ids(admin), whole=True))


def wait_until_empty(queues):
    wait_until(lambda: not any(queue.length() for queue in queues))


@pytest.mark.quick
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_table_makes_a_pool_and_other_queues_keep_their_processes(fleet, queues, method):
    fleet.write_app(APP.format(options="processes=2"))
    (fleet.directory / "w.toml").write_text('[pools.small]\nqueues = ["a", "b", "typo"]\n')
    for queue in queues:
        queue.enqueue("m")

    burst = fleet.run("--burst", "--config", "w.toml", start_method=method)

    pids = {each.queue: each.pid for each in fleet.records("done")}
    assert pids["a"] == pids["b"] != pids["c"]
    assert "ready: 3 worker(s) for c, the pool small of a b" in burst.stderr
    assert "pool 'small' goes without 'typo'" in burst.stderr


def test_a_table_beats_the_code_and_queues_narrows_the_pool(fleet, queues):
    fleet.write_app(APP.format(options="") + POOL)
    (fleet.directory / "pyproject.toml").write_text("[tool.workqueue.pools.small]\nprocesses = 2")
    for queue in queues:
        queue.enqueue("m")

    burst = fleet.run("--burst", "--queues", "b")

    assert [each.queue for each in fleet.records("done")] == ["b"]
    assert "ready: 2 worker(s) for the pool small of b" in burst.stderr


def test_a_program_runs_a_pool_that_only_it_declares(fleet, queues):
    fleet.write_app(APP.format(options=""))
    (fleet.directory / "main.py").write_text(
        "import app, probe, supervisor, workers\n"
        "if __name__ == '__main__':\n"
        "    with supervisor.Supervisor(workers.Pool('small', app.queues[:2])):\n"
        "        probe.hold()\n"
    )
    queues[0].enqueue("m"), queues[1].enqueue("m")

    program = fleet.launch([sys.executable, "main.py"], start_method="spawn")

    assert len({each.pid for each in fleet.wait_for("done", 2)}) == 1
    fleet.release()
    assert program.wait() == 0


def test_status_and_metrics_show_shared_slots_once(fleet, queues):
    fleet.write_app(APP.format(options="visibility_timeout=2") + POOL)
    port = free_port()
    fleet.start(http=f"127.0.0.1:{port}")
    queues[0].enqueue_many(["held", "held"])
    fleet.wait_for("start", 2)

    wait_until(lambda: scrape(port, "workqueue_utilization", queue="b") == 1)
    report, page = json.loads(fleet.run("status", "--json").stdout), fleet.run("status").stdout

    assert [each["pool"] for each in report["queues"].values()] == ["small", "small", None]
    assert list(report["replicas"].values()) == [{"workers": 2, "slots": 3, "leased": 2}]
    assert page.count("pool small") == 1
    assert [scrape(port, "workqueue_leased", queue=key) for key in "ab"] == [2, 0]


@pytest.mark.parametrize("max_crashes", [1, 3])
def test_a_poison_message_takes_no_other_queues_with_it(fleet, queues, redis_url, max_crashes):
    fleet.write_app(APP.format(options=f"{max_crashes=}") + POOL)
    queues[0].enqueue("held"), queues[1].enqueue("poison")
    fleet.start("--queues", "a,b")

    for delivery in range(1, 9):
        if delivery < max(2, max_crashes):  # the two run side by side
            fleet.wait_for("start", 2 * delivery)
        fleet.release(f"poison-{delivery}")
    fleet.wait_for("start", max(2, max_crashes), message="held")
    fleet.release()
    wait_until_empty(queues)

    assert not letters_of(redis_url, "a")
    assert [each.data for each in letters_of(redis_url, "b")] == [b"poison"]
    assert [each.message for each in fleet.records("done")] == ["held"]


def test_a_killed_workers_messages_of_every_queue_run_again_at_once(fleet, queues):
    fleet.write_app(APP.format(options="visibility_timeout='10m'") + POOL)
    queues[0].enqueue("held"), queues[1].enqueue("held")
    fleet.start()

    os.kill(fleet.wait_for("start", 2)[0].pid, signal.SIGKILL)

    assert sorted(each.queue for each in fleet.wait_for("start", 4)) == ["a", "a", "b", "b"]


def test_a_held_gil_costs_no_queue_its_leases(fleet, queues):
    options = "visibility_timeout=1, poll_interval='100ms'"
    fleet.write_app(APP.format(options=options) + POOL)
    queues[0].enqueue("held")
    fleet.start()
    fleet.wait_for("start")
    queues[1].enqueue("gil")
    fleet.wait_for("start", 2)

    fleet.start()
    fleet.wait_for("done")
    fleet.release()

    assert [each.lost for each in fleet.wait_for("done", 2)] == [False, False]
    assert len(fleet.records("start")) == 2


def test_a_timeout_is_charged_in_its_own_queue(fleet, queues, redis_url):
    fleet.write_app(APP.format(options="max_attempts=1") + POOL)
    (fleet.directory / "pyproject.toml").write_text("[tool.workqueue.queues.b]\ntimeout = 0.2")
    queues[1].enqueue("gil")
    fleet.start()

    (letter,) = wait_until(lambda: letters_of(redis_url, "b"))

    assert "held the GIL past its timeout" in letter.error


def test_a_recycled_worker_is_replaced_for_all_its_queues(fleet, queues):
    fleet.write_app(APP.format(options="") + POOL)
    replica = fleet.start(recycle_after_messages=2)
    queues[0].enqueue("m"), queues[1].enqueue("m")
    replica.wait_for_log("has retired (recycle)")

    queues[0].enqueue("m"), queues[1].enqueue("m")

    pids = [each.pid for each in fleet.wait_for("done", 4)]
    assert pids[0] == pids[1] != pids[2] == pids[3]
