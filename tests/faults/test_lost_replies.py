"""A command runs, and its reply never arrives."""

import os
import signal
from contextlib import closing

import pytest

from tests.faults.scenes import consume, messages, owners, wait_until_empty
from tests.support import free_port, wait_until
from tests.support.scraping import scrape
from workers import Queue, ReplyLostError, Worker
from workers.broker.leases import LeaseStore
from workers.declarations.options import FleetSettings, QueueOverrides
from workers.redis import pipelining
from workers.redis.address import parse_address
from workers.redis.connection import Connection


@pytest.fixture
def distant(proxy):
    """A producer behind the proxy, connected and with its script loaded."""
    queue = Queue("q", str, url=proxy.url)
    queue.cancel(queue.enqueue("warm-up", delay="1h"))
    return queue


@pytest.mark.parametrize("terms", [{}, {"delay": "1h"}])
def test_an_enqueue_is_never_silently_doubled(distant, proxy, db, terms):
    proxy.lose_reply()

    with pytest.raises(ReplyLostError) as raised:
        distant.enqueue("m", **terms)

    assert "may have been enqueued" in raised.value.__notes__[0]
    assert db.xlen("q") + db.zcard("{q}:wq1:delayed") == 1


def test_with_dedup_for_it_can_be_sent_again_after_the_first_has_run(fleet, distant, proxy):
    consume(fleet)
    fleet.start()
    proxy.lose_reply()
    with pytest.raises(ReplyLostError):
        distant.enqueue("m", dedup="key", dedup_for="1m")
    wait_until_empty(distant)

    distant.enqueue("m", dedup="key", dedup_for="1m")

    wait_until_empty(distant)
    assert messages(fleet.records("start")) == ["m"]


@pytest.mark.parametrize("worker_waits", [True, False], ids=["blocking read", "first look"])
def test_an_entry_claimed_but_never_seen_is_recovered(fleet, queue, proxy, db, worker_waits):
    consume(fleet, options="visibility_timeout='10m', max_crashes=1")
    lost = proxy.lose_reply(b"unseen")
    if worker_waits:
        fleet.start(redis_url=proxy.url)
        wait_until(lambda: db.info("clients")["blocked_clients"])
    queue.enqueue("unseen")
    if not worker_waits:
        fleet.start(redis_url=proxy.url)

    wait_until_empty(queue)

    assert lost.is_set()
    assert [run.failures for run in fleet.records("start")] == [0]


def test_such_an_entry_is_given_back_though_the_gate_has_closed(queue, distant, proxy, db):
    lost = proxy.lose_reply(b"unseen")
    distant.consumer(ready=lambda: not lost.is_set(), visibility_timeout="10m")(lambda _: None)
    queue.enqueue("unseen")

    with Worker(distant):
        wait_until(lost.is_set)
        wait_until(lambda: db.xpending_range("q", "workqueue", "-", "+", 1, "wq:returned"), 10)


def test_an_ack_whose_reply_was_lost_sends_its_follow_up_once(fleet, queue, proxy, db):
    consume(fleet, "lease.enqueue_on_ack(Queue('next', str), message)")
    port = free_port()
    queue.enqueue_many(["warm-up", "held"])
    fleet.start(redis_url=proxy.url, http=f"127.0.0.1:{port}")
    wait_until(lambda: db.xlen("next") == 1 and fleet.records("start", message="held"))

    lost = proxy.lose_reply(b"*2\r\n*0\r\n:0\r\n")  # of a settlement: all is done
    fleet.release()
    wait_until(lost.is_set)
    queue.enqueue("after")

    wait_until(lambda: scrape(port, "workqueue_messages_total", outcome="processed") == 3)
    assert [fields[b"data"] for _, fields in db.xrange("next")] == [b"warm-up", b"held", b"after"]
    assert scrape(port, "workqueue_lease_lost_total") == 0


@pytest.fixture
def lose_claim(server):
    """The named worker claims a message, is not heard of again, and has its lease taken."""
    connection = Connection(parse_address(server.url), "test")
    record = {"visibility": 100, "renewal": 25}
    terms = {"want": 1, "holding": 0, "retries_first": True, "peeks": False, "also_running": []}

    def lose(name, max_crashes):
        overrides = QueueOverrides(max_crashes=max_crashes, poll_interval="20ms")
        options = FleetSettings().for_queue("q", overrides)
        worker, peer = (LeaseStore(connection, "q", options, each) for each in (name, "wq:peer:1"))
        worker.create_group()
        wait_until(
            lambda: (
                pipelining.run(connection, worker.polling(record, **terms, alone_for=9999)).claimed
            )
        )
        wait_until(lambda: pipelining.run(connection, peer.sweeping(1)).recovered)

    with closing(connection):
        yield lose


@pytest.mark.parametrize("max_crashes", [1, 3])
def test_claims_that_never_arrive_park_nothing(queue, lose_claim, max_crashes):
    queue.enqueue("m")
    for number in range(5):
        lose_claim(f"wq:host-{number}:1", max_crashes)

    runs = []
    queue.consumer()(lambda message, lease: runs.append(lease.failures))
    with Worker(queue):
        wait_until_empty(queue)

    assert runs == [0]


def test_a_worker_that_is_back_had_not_crashed_though_it_never_saw_its_claim(queue, lose_claim, db):
    queue.enqueue("m")

    for _ in range(3):
        lose_claim("wq:host:1", max_crashes=3)

    assert owners(db) == [b"wq:returned"]


def test_a_kill_is_not_held_against_a_claim_that_had_not_arrived(fleet, queue, proxy, db):
    consume(fleet, options="visibility_timeout='10m', max_crashes=1")
    replica = fleet.start(redis_url=proxy.url)
    (worker,) = replica.wait_for_workers()
    wait_until(lambda: db.info("clients")["blocked_clients"])

    with proxy.dropping_replies():
        queue.enqueue("unseen")
        wait_until(lambda: owners(db))
        os.kill(worker, signal.SIGKILL)

    wait_until_empty(queue)
    assert [run.delivery for run in fleet.records("done")] == [1]
