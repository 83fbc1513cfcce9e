"""Steps under kills, deploys, freezes and recycling."""

import os
import random
import signal

import pytest

from tests.support import wait_until
from tests.support.waiting import PATIENCE

APP = """
    from functools import partial
    from workers import LeaseLostError

    tasks = TaskQueue(
        "jobs", concurrency=2, max_attempts=1, max_crashes=9, keep_result="1h", poll_interval=0.1
    )

    def part(number: int, stops: list[int]) -> int:
        record("step", number=number)
        if number in stops:
            hold(f"{number}-{os.getpid()}")
        return os.getpid()

    @tasks.task
    def export(steps: int, stops: list[int]) -> list[int]:
        lease = current_lease()
        try:
            return [lease.step(f"part-{n}", partial(part, n, stops)) for n in range(steps)]
        except LeaseLostError:
            record("lost")
            raise

    @tasks.task
    def slow_starter() -> str:
        lease = current_lease()
        record("started")
        while lease.delivery == 1 and not lease.stopping:
            time.sleep(0.01)
        return lease.step("only", lambda: f"delivery {lease.delivery}")
"""


def let_through(fleet, run):
    fleet.release(f"{run.number}-{run.pid}")


def test_kills_and_deploys_repeat_at_most_the_step_in_progress(app, fleet, client):
    *kills, deploy = stops = random.Random(16).sample(range(19), 4)
    handle = app(APP).export.enqueue(20, stops)
    replica = fleet.start(drain_timeout="10m")

    for number in sorted(stops):
        (run,) = fleet.wait_for("step", number=number)
        if number == deploy:
            replica.signal(signal.SIGTERM)
            wait_until(lambda: b'"stopping":true' in b"".join(client.hvals("{jobs}:wq1:workers")))
            let_through(fleet, run)
            assert (replica.wait(), fleet.records("step")[-1]) == (0, run)
            replica = fleet.start()
        else:
            os.kill(run.pid, signal.SIGKILL)
            let_through(fleet, fleet.wait_for("step", 2, number=number)[1])

    assert handle.result(PATIENCE) == [fleet.records("step", number=n)[-1].pid for n in range(20)]
    assert [run.number for run in fleet.records("step")] == sorted([*range(20), *kills])
    assert handle.state().failures == 0
    assert not client.keys("*:steps*")


def test_a_frozen_worker_that_wakes_neither_overwrites_nor_goes_on(app, fleet, client):
    handle = app(APP).export.enqueue(3, [0, 2])
    frozen = fleet.start(visibility_timeout="1s")
    (stale,) = fleet.wait_for("step")
    frozen.freeze()
    fleet.start()
    successor = fleet.wait_for("step", 2)[1]

    let_through(fleet, successor)
    (last,) = fleet.wait_for("step", number=2)
    let_through(fleet, stale)
    frozen.signal_all(signal.SIGCONT)

    fleet.wait_for("lost", pid=stale.pid)
    assert client.hget(f"{{jobs}}:wq1:steps:{handle.id}", "part-0") == b"%d" % successor.pid
    let_through(fleet, last)
    assert (handle.result(PATIENCE), handle.state().failures) == ([successor.pid] * 3, 0)
    assert fleet.records("step", pid=stale.pid) == [stale]


@pytest.mark.parametrize("limit", [{"recycle_after_memory": 1}, {"recycle_after_messages": 1}])
def test_a_worker_that_is_recycled_goes_on_with_its_steps(app, fleet, limit):
    """Or else a handler that outlasts each worker before its first step would never end."""
    shop = app(APP)
    handle = shop.slow_starter.enqueue()
    fleet.start(**limit)
    fleet.wait_for("started")

    shop.export.enqueue(0, [])

    assert handle.result(PATIENCE) == "delivery 1"
