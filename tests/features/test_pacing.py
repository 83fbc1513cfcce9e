"""Starts that a poll reserves under a rate, and how a worker keeps to them."""

import random
import time
from types import SimpleNamespace

import pytest

from tests.support import stays, wait_until
from workers import Queue, Worker
from workers.core.settings import FleetSettings, QueueOverrides
from workers.core.settlement import GIVE_BACK
from workers.core.units import Rate
from workers.engine import pacer as pacing
from workers.engine.clock import RedisClock
from workers.store.address import parse_address
from workers.store.connection import Connection
from workers.store.leases import LeaseStore
from workers.store.pipelining import run
from workers.store.rates import Reservation, start_slack
from workers.store.settling import SettleRequest

RECORD = {"visibility": 20_000}


def open_store(url, rate):
    options = FleetSettings().for_queue("calls", QueueOverrides(rate=rate))
    store = LeaseStore(Connection(parse_address(url), "test"), "calls", options, "wq:test")
    store.create_group()
    return store


def poll(store, want, reservation):
    terms = {"holding": 0, "retries_first": False, "peeks": True, "also_running": []}
    polling = store.polling(RECORD, want=want, reservation=reservation, **terms)
    return run(store.connection, polling)


def test_a_poll_reserves_the_starts_that_lie_within_its_reach(redis_url):
    Queue("calls", int).enqueue_many(range(20))

    found = poll(open_store(redis_url, "2/30ms"), 20, Reservation(0.01, 0.1))

    starts = [round(float(each) - found.now / 1000) for each in found.starts]
    assert (starts, len(found.claimed)) == ([10, 10, 42, 42, 74, 74], 6)
    assert (found.limit, found.next_due_in in (6, 7)) == (b"rate", True)


def test_spare_starts_come_first_and_claim_nothing(redis_url, client):
    Queue("calls", int).enqueue_many(range(20))

    found = poll(open_store(redis_url, "3/h"), 20, Reservation(spare=2))

    assert (len(found.starts), len(found.claimed), client.llen("{calls}:wq1:starts")) == (3, 1, 3)


@pytest.mark.parametrize("seed", range(6))
def test_no_interval_has_too_many_starts_whatever_is_reserved_and_returned(redis_url, seed):
    chance = random.Random(seed)
    rate = Rate(chance.choice([1, 2, 7]), chance.choice([0.002, 0.01]))
    store, starts = open_store(redis_url, rate), []
    Queue("calls", int).enqueue_many(range(150))

    while len(starts) < 100:
        earliest = chance.choice([0, 0.004])
        found = poll(store, chance.randint(1, 9), Reservation(earliest, chance.uniform(0, 0.1)))
        for (entry, _, count, *_), start in zip(found.claimed, found.starts, strict=True):
            if chance.random() < 0.3:
                store.settle([SettleRequest(entry, count, GIVE_BACK, {"start": start.decode()})])
            else:
                starts.append(float(start) / 1000)

    starts.sort()
    gaps = [later - first for first, later in zip(starts, starts[rate.starts :], strict=False)]
    assert min(gaps) >= rate.seconds + start_slack(rate) - 2e-6


def clock_at(offset):
    return SimpleNamespace(offset=offset, jitter=0, round_trip=0)


class TestPacer:
    @pytest.fixture(autouse=True)
    def pacer(self, monkeypatch):
        self.now, self.pacer = 0.0, pacing.Pacer(Rate(1, 0.015))
        monkeypatch.setattr(pacing, "monotonic", lambda: self.now)
        self.pacer.add([b"10", b"26", b"42"], clock_at(0))

    def take(self, oversleeps=()):
        lease, oversleeps = (
            SimpleNamespace(start=None, claim=SimpleNamespace(arrived_at=0)),
            iter(oversleeps),
        )
        for seconds in self.pacer.waits(lease):
            self.now += seconds + 1e-9 + next(oversleeps, 0)
        return lease.start if self.now <= lease.start_by else None

    def test_each_start_waits_for_its_moment(self):
        taken = [(self.take(), round(self.now * 1000)) for _ in range(4)]

        assert taken == [(b"10", 10), (b"26", 26), (b"42", 42), (None, 42)]

    def test_a_missed_start_costs_only_itself_and_is_returned_with_those_that_are_left(self):
        assert self.take(oversleeps=[0.002]) == b"26"
        assert [self.pacer.unused_start() for _ in range(3)] == [b"42", b"10", None]

    def test_the_next_poll_is_asked_to_replace_a_missed_start_once(self):
        unstarted = [SimpleNamespace(start=None, settlement=None)] * 2
        self.take(oversleeps=[0.002])
        assert self.pacer.reservation(clock_at(0), unstarted).spare == 1

        self.pacer.add([b"58"], clock_at(0))

        assert self.pacer.reservation(clock_at(0), unstarted).spare == 0

    def test_a_better_estimate_of_the_clock_brings_no_start_too_near_the_last(self):
        assert [self.take() for _ in range(3)] == [b"10", b"26", b"42"]
        self.pacer.add([b"58", b"74"], clock_at(0.005))

        assert self.take() == b"74"


def test_the_clock_goes_by_the_quickest_reply_until_it_steps():
    clock = RedisClock(longest_gap=20)
    for asked_at, way_back in enumerate([0.004, 0.001, 0.004, 0.004]):
        clock.has_stepped(100 + asked_at + 0.001, asked_at, asked_at + 0.001 + way_back)
    assert (clock.offset, clock.jitter) == pytest.approx((99.999, 0.003))

    clock.has_stepped(50.001, 5, 5.002)

    assert (clock.offset, clock.jitter) == pytest.approx((44.999, 0))


def test_a_gate_that_is_slower_than_the_margin_does_not_starve_the_queue(redis_url):
    queue, runs = Queue("calls", int), []
    queue.consumer(rate="9/s", concurrency=4, ready=lambda: not time.sleep(0.06))(runs.append)
    queue.enqueue_many(range(4))

    with Worker(queue):
        wait_until(lambda: sorted(runs) == [0, 1, 2, 3])


def test_a_quick_gate_stops_the_rest_of_a_batch_and_their_starts_are_returned(redis_url, client):
    queue, runs = Queue("calls", int), []
    queue.consumer(rate="500/h", ready=lambda: len(runs) < 100)(runs.append)
    queue.enqueue_many(range(400))

    with Worker(queue):
        wait_until(lambda: len(runs) >= 100 and client.llen("{calls}:wq1:starts") == len(runs))
        stays(lambda: runs == list(range(100)), 0.1)
