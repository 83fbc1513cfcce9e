"""A whole replica is frozen for longer than its supervisor would wait for a child."""

import os
import random
import signal

import pytest

from supervisor.parent.awake import AwakeClock
from tests.support import is_alive, stays

LIMIT = 3

APP = """
import logging, psutil
from contextlib import contextmanager

@contextmanager
def lifespan():
    record("boot")
    hold("boot")
    yield

@Queue("jobs", int).consumer(processes=2, lifespan=lifespan)
def handle(message, lease):
    record("start")
    hold()
    record("done", delivery=lease.delivery)

def freeze_at_a_death(line):
    if "SIGKILL" in line.getMessage() and not released():
        for child in psutil.Process().children():
            child.suspend()
        record("frozen")
        signal.raise_signal(signal.SIGSTOP)
    return True

logging.getLogger("supervisor.parent.worker_handle").addFilter(freeze_at_a_death)
"""


def thaw_past_the_limit(replica):
    stays(lambda: replica.running, LIMIT + 0.5)
    replica.signal_all(signal.SIGCONT)


def test_a_freeze_in_the_middle_of_a_turn_is_no_workers_silence(fleet, queue):
    fleet.write_app(APP)
    fleet.release("boot")
    queue.enqueue_many([1, 2])
    replica = fleet.start(stall_timeout=LIMIT)
    first, second = sorted(run.pid for run in fleet.wait_for("start", 2))

    os.kill(first, signal.SIGKILL)  # so the supervisor freezes just before it looks at the second
    fleet.wait_for("frozen")
    thaw_past_the_limit(replica)
    fleet.release()

    assert (second, 1) in [(run.pid, run.delivery) for run in fleet.wait_for("done", 2)]


def test_a_freeze_does_not_use_up_the_boot_timeout(fleet):
    fleet.write_app(APP)
    replica = fleet.start(boot_timeout=LIMIT)
    booting = fleet.wait_for("boot", 2)

    replica.freeze()
    thaw_past_the_limit(replica)

    stays(lambda: all(is_alive(each.pid) for each in booting), 0.3)
    fleet.release("boot")
    replica.wait_for_log("ready: 2 worker(s)")


@pytest.mark.parametrize("seed", range(5))
def test_the_clock_counts_all_but_the_pauses(monkeypatch, seed):
    dice, now, awake_at = random.Random(seed), 0.0, {0.0: 0.0}
    monkeypatch.setattr("supervisor.parent.awake.monotonic", lambda: now)
    clock = AwakeClock()
    for _ in range(100):
        step, awake = dice.choice([0.25, 0.5, 1, 2, 60]), awake_at[now]
        for _ in range(2):  # a moment may lie within a pause
            now, awake = now + step / 2, awake + (step / 2 if step <= 1 else 0)
            awake_at[now] = awake
        moment = dice.choice(list(awake_at))
        assert clock.since(moment) == awake - awake_at[moment]
