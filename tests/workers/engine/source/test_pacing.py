"""Starts that a poll reserves under a rate, and how a worker keeps to them."""

import random
import time
from contextlib import closing
from types import SimpleNamespace

import pytest

from tests.support import stays, wait_until
from tests.support.proxy import Proxy
from workers import Queue, Worker
from workers.broker.leases import LeaseStore
from workers.broker.settle.requests import SettleRequest
from workers.core.settlement import GIVE_BACK
from workers.core.units import Rate
from workers.declarations.options import FleetSettings, QueueOverrides
from workers.engine.source import pacer as pacing
from workers.engine.source.clock import RedisClock
from workers.features.limits.rates import Reservation, start_slack
from workers.redis.address import parse_address
from workers.redis.connection import Connection
from workers.redis.pipelining import run

RECORD = {"visibility": 20_000}


def open_store(url, rate, **more):
    options = FleetSettings().for_queue("calls", QueueOverrides(rate=rate, **more))
    store = LeaseStore(Connection(parse_address(url), "test"), "calls", options, "wq:test")
    store.create_group()
    return store


def poll(store, want, reservation):
    terms = {"holding": 0, "retries_first": False, "peeks": True, "also_running": []}
    polling = store.polling(RECORD, want=want, reservation=reservation, **terms)
    return run(store.connection, polling)


def test_a_poll_reserves_the_starts_that_lie_within_its_reach(redis_url):
    Queue("calls", int).enqueue_many(range(20))

    found = poll(open_store(redis_url, "2/40ms"), 20, Reservation(0.01, 0.1))

    starts = [round(float(each) - found.now / 1000) for each in found.starts]
    assert (starts, len(found.claimed)) == ([10, 10, 52, 52, 94, 94], 6)
    assert (found.limit, found.next_due_in in (36, 37)) == (b"rate", True)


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
                store.settle(
                    [SettleRequest(entry, count, GIVE_BACK, facts={"start": start.decode()})]
                )
            else:
                starts.append(float(start) / 1000)

    starts.sort()
    gaps = [later - first for first, later in zip(starts, starts[rate.starts :], strict=False)]
    assert min(gaps) >= rate.seconds + start_slack(rate) - 2e-6


def clock_at(offset):
    return SimpleNamespace(offset=offset, jitter=0, round_trip=0)


class TestPacer:
    """At one start in 20 ms. Another worker has the start between the third and the fourth."""

    @pytest.fixture(autouse=True)
    def pacer(self, monkeypatch):
        self.now, self.pacer = 0.0, pacing.Pacer(Rate(1, 0.02))
        monkeypatch.setattr(pacing, "monotonic", lambda: self.now)
        self.pacer.add(SimpleNamespace(starts=[b"10", b"31", b"52", b"94"]), clock_at(0))

    def take(self, oversleep=0):
        """The millisecond at which a lease starts, if it does."""
        message = SimpleNamespace(claim=SimpleNamespace(arrived_at=0))
        run = SimpleNamespace(start=None, message=message)
        for seconds in self.pacer.waits(run):
            self.now, oversleep = self.now + seconds + 1e-9 + oversleep / 1000, 0
        return round(self.now * 1000, 1) if self.now <= run.start_by else None

    def test_each_start_waits_for_its_moment(self):
        assert [self.take() for _ in range(5)] == [10, 31, 52, 94, None]

    def test_a_late_start_puts_off_the_next_of_its_own_until_they_have_caught_up(self):
        assert [self.take(oversleep=1), self.take(), self.take()] == [11, 31.3, 52]

    def test_a_start_is_not_late_into_another_workers_turn(self):
        assert [self.take(), self.take(), self.take(oversleep=1)] == [10, 31, 94]

    def test_a_start_that_the_one_before_may_be_using_is_not_returned(self):
        self.take(oversleep=5)

        given_back = [SimpleNamespace(start=None) for _ in range(4)]
        for each in given_back:
            self.pacer.return_start_with(each)

        assert [each.start for each in given_back] == [b"94", b"kept", b"kept", None]

    def test_the_next_poll_is_asked_to_replace_a_missed_start_once(self):
        unstarted = [SimpleNamespace(start=None, settlement=None)]
        self.take(), self.take(), self.take(oversleep=1)
        assert self.pacer.reservation(clock_at(0), unstarted).spare == 1

        self.pacer.add(SimpleNamespace(starts=[b"115"]), clock_at(0))

        assert self.pacer.reservation(clock_at(0), unstarted).spare == 0

    def test_a_better_estimate_of_the_clock_brings_no_start_too_near_the_last(self):
        assert [self.take() for _ in range(4)][-1] == 94
        self.pacer.add(SimpleNamespace(starts=[b"115", b"136"]), clock_at(0.005))

        assert self.take() == 114.3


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


def test_under_both_rates_a_partitions_start_is_the_reserved_one(redis_url, client):
    queue = Queue("calls", int)
    for partition in "ab":
        queue.enqueue_many(range(9), partition=partition)
    store = open_store(redis_url, "1/10ms", partition_rate="1/40ms")

    found = poll(store, 20, Reservation(0.008, 0.1))

    assert [round(float(each) - found.now / 1000, 1) for each in found.starts] == [8, 18.5]
    counted = [client.lrange(f"{{calls}}:wq1:starts:{partition}", 0, -1) for partition in "ab"]
    assert counted == [[start] for start in found.starts]


def test_under_equal_rates_one_partition_has_every_start(redis_url):
    Queue("calls", int).enqueue_many(range(9), partition="a")

    found = poll(open_store(redis_url, "1/10ms", partition_rate="1/10ms"), 4, Reservation(0, 0.1))

    assert [round(float(each) - found.now / 1000) for each in found.starts] == [0, 12, 24, 36]


def test_both_rates_go_on_through_a_network_that_jitters(start_redis):
    """A partition's margin is 2 ms, so starts have to be reserved beyond it."""
    chance, runs = random.Random(1), []
    with closing(Proxy(start_redis().port, delay=lambda: chance.uniform(0, 0.006))) as proxy:
        queue = Queue("calls", int, url=proxy.url)
        queue.consumer(rate="1/10ms", partition_rate="1/10ms")(runs.append)
        queue.enqueue_many(range(80), partition="a")
        with Worker(queue):
            wait_until(lambda: len(runs) == 80)

    assert runs == list(range(80))


def test_a_start_that_redis_has_forgotten_holds_up_nothing(redis_url, client):
    queue, runs = Queue("calls", int), []
    queue.consumer(rate="1/h")(runs.append)
    queue.enqueue_many([1, 2])

    with Worker(queue):
        wait_until(lambda: runs == [1])
        client.delete("{calls}:wq1:starts")
        wait_until(lambda: runs == [1, 2])
