"""What a sweep believes of a silence that Redis's clock says has lasted an hour."""

import json
import time

import pytest

from tests.faults.scenes import GROUP
from workers.broker.leases import LeaseStore
from workers.broker.recover.recovering import SteadyClock
from workers.declarations.options import FleetSettings, QueueOverrides
from workers.engine.source.clock import RedisClock
from workers.redis.address import parse_address
from workers.redis.connection import Connection
from workers.redis.pipelining import run

HOUR, VISIBILITY, RENEWAL = 3600, 20, 5
OWNER, WORKERS = "wq:owner", "{q}:wq1:workers"


class Silence:
    """By Redis's clock an owner renewed one lease an hour ago, and then claimed another."""

    def __init__(self, url, db):
        self._db = db
        self._connection = Connection(parse_address(url), "test")
        self._store("wq:sweeper").create_group()
        entries = [db.xadd("q", {"data": "m"}) for _ in range(2)]
        db.xreadgroup(GROUP, OWNER, {"q": ">"})
        record = {"visibility": VISIBILITY * 1000, "renewal": RENEWAL * 1000}
        record["host_time"] = time.time() * 1000
        db.hset(WORKERS, OWNER, json.dumps(record | {"seen": (db.time()[0] - HOUR) * 1000}))
        for entry, idle in zip(entries, (HOUR + 2, HOUR - 3), strict=True):
            db.xclaim("q", GROUP, OWNER, 0, [entry], idle=idle * 1000, justid=True)

    def sweep(self, watched, clock=None):
        """How many leases it takes. It looks as if the sweep before it were long ago."""
        record = json.loads(self._db.hget(WORKERS, OWNER))
        if "missed_at" in record:
            self._edit(record, missed_at=record["seen"])
        self._db.delete("{q}:wq1:swept")
        store = self._store("wq:sweeper")
        return run(store.connection, store.sweeping(watched, clock)).recovered

    def date_by_its_host(self, ago):
        self._edit(json.loads(self._db.hget(WORKERS, OWNER)), host_time=(time.time() - ago) * 1000)

    def renew_after_a_step_back(self):
        record = json.loads(self._db.hget(WORKERS, OWNER))
        self._edit(record, missed_at=record["missed_at"] + HOUR * 1000)
        self._store(OWNER).renew_for()
        return json.loads(self._db.hget(WORKERS, OWNER))

    def close(self):
        self._connection.close()

    def _edit(self, record, **changes):
        self._db.hset(WORKERS, OWNER, json.dumps(record | changes))

    def _store(self, worker):
        options = FleetSettings().for_queue("q", QueueOverrides())
        return LeaseStore(self._connection, "q", options, worker)


@pytest.fixture
def silence(server, db):
    silence = Silence(server.url, db)
    yield silence
    silence.close()


def test_new_workers_take_each_lease_once_they_have_watched_its_whole_timeout(silence):
    assert [silence.sweep(watched) for watched in (0, 10, 9, 1, 5)] == [0, 0, 0, 1, 1]


def test_a_worker_that_saw_the_clock_steady_waits_only_for_one_more_renewal(silence):
    clock = SteadyClock(2 * HOUR, latest=time.time() + HOUR)

    assert [silence.sweep(watched, clock) for watched in (0, 6, 1)] == [0, 0, 2]


def test_so_does_a_new_worker_if_the_hosts_clocks_agree_with_rediss(silence):
    silence.date_by_its_host(ago=HOUR)

    assert [silence.sweep(watched) for watched in (0, 6, 1)] == [0, 0, 2]


def test_hosts_clocks_that_disagree_with_rediss_confirm_nothing(silence):
    silence.date_by_its_host(ago=2 * HOUR)

    assert [silence.sweep(watched) for watched in (0, 6, 1)] == [0, 0, 0]


def test_no_time_counts_if_the_clock_has_stepped_since_the_sweeper_read_it(silence):
    clock = SteadyClock(2 * HOUR, latest=time.time() - HOUR)

    assert [silence.sweep(HOUR, clock) for _ in range(3)] == [0, 0, 0]


def test_the_sidecars_renewal_ends_a_silence_even_after_a_step_back(silence):
    silence.sweep(0)

    assert "missed_at" not in silence.renew_after_a_step_back()


@pytest.mark.parametrize(
    ("readings", "seconds"),
    [
        pytest.param([(30, 0), (15, 0), (0, 0)], 30, id="no step"),
        pytest.param([(30, 0), (15, HOUR), (0, HOUR)], 15, id="a step forward"),
        pytest.param([(30, 0), (5, 0), (0, 0)], 5, id="a gap that may hide two steps"),
        pytest.param([(40, 0), (25, 0)], 0, id="such a gap until now"),
    ],
)
def test_the_clock_is_steady_since_its_last_step_or_gap(monkeypatch, readings, seconds):
    monkeypatch.setattr("workers.engine.source.clock.monotonic", lambda: 100)
    watch = RedisClock(longest_gap=VISIBILITY)

    for ago, offset in readings:
        watch.has_stepped(100 - ago + offset, 100 - ago, 100 - ago)

    assert watch.steady().seconds == seconds
