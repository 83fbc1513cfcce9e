"""Redis is told that a suspect is about to run alone, and the worker never hears the answer."""

import os
import signal
import subprocess
import threading
from contextlib import closing, suppress

import pytest

from tests.faults.scenes import consume, dead_letters, wait_until_empty
from tests.support.proxy import Proxy
from tests.support.waiting import PATIENCE

# Longer than a replica that has no work tries to release its leases before it exits.
OUTAGE = 3


@pytest.fixture
def link(fleet, server, db, queue):
    """A replica's link, which passes no reply from the moment that the trial is stored.

    The message has been in one crash, and the next would park it.
    """
    has_begun, is_mended = threading.Event(), threading.Event()

    def unless_begun(reply):
        if any(b'"began"' in note for note in db.hvals("{q}:wq1:notes")):
            has_begun.set()
        return b"" if has_begun.is_set() and not is_mended.is_set() else reply

    consume(fleet, "if lease.delivery == 1: os.kill(os.getpid(), signal.SIGKILL)", "max_crashes=2")
    fleet.settings |= {"visibility_timeout": 2, "poll_interval": "100ms"}
    queue.enqueue("innocent")
    with closing(Proxy(server.port, unless_begun)) as link:
        link.mend = is_mended.set
        fleet.start(redis_url=link.url)
        assert has_begun.wait(PATIENCE)
        yield link


def assert_it_runs_uncharged(fleet, server, queue):
    wait_until_empty(queue)
    assert dead_letters(server.url) == []
    assert [run.delivery for run in fleet.records("start")] == [1, 2]


def test_a_drain_waits_for_redis_to_give_the_suspect_back(fleet, server, queue, link):
    (old,) = fleet.replicas

    with link.refusing():
        old.signal(signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            old.process.wait(OUTAGE)
        link.mend()
    old.wait()
    fleet.start()

    assert_it_runs_uncharged(fleet, server, queue)


def test_a_kill_of_the_worker_is_not_the_suspects_crash(fleet, server, queue, link):
    (worker,) = fleet.replicas[0].workers()

    with link.refusing():
        os.kill(worker, signal.SIGKILL)
        link.mend()

    assert_it_runs_uncharged(fleet, server, queue)
