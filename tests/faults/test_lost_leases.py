"""A replica that is frozen or cut off until its leases expire."""

import json
import os
import signal

from tests.faults.scenes import consume, dead_letters, numbered, owners, wait_until_empty
from tests.support import free_port, stays, wait_until
from tests.support.scraping import scrape

WORKERS = "{q}:wq1:workers"


def wait_for_renewals(db, worker):
    """Two, so that the answer to the first has been dealt with."""
    seen = set()

    def has_seen_two():
        seen.add(json.loads(db.hget(WORKERS, worker) or "{}").get("seen"))
        return len(seen - {None}) > 2

    wait_until(has_seen_two)


def test_a_thawed_replica_can_do_nothing_to_what_a_peer_took(fleet, server, queue, db):
    consume(
        fleet,
        """
        hold(f"delivery {lease.delivery}")
        if lease.delivery == 1 and message == "retry":
            lease.retry_after("50ms")
        if lease.delivery == 1 and message == "reject":
            lease.reject("stale")
        if lease.delivery == 1 and message == "renew":
            hold("the end")
        """,
        "concurrency=4, visibility_timeout=2, poll_interval='100ms'",
    )
    queue.enqueue_many(["ack", "retry", "reject", "renew"])
    port = free_port()
    frozen = fleet.start(http=f"127.0.0.1:{port}")
    fleet.wait_for("start", 4)
    frozen.freeze()
    peer = fleet.start()
    fleet.wait_for("start", 4, delivery=2, replica=peer.name)
    held_by_peer = owners(db)

    fleet.release("delivery 1")
    frozen.signal_all(signal.SIGCONT)

    wait_until(lambda: scrape(port, "workqueue_lease_lost_total") == 4)
    fleet.release("the end")
    assert [run.lost for run in fleet.wait_for("done", 4, delivery=1)] == [True] * 4
    stays(lambda: owners(db) == held_by_peer and queue.length() == 4, 1)
    assert scrape(port, "workqueue_lease_lost_total") == 4
    fleet.release("delivery 2")
    wait_until_empty(queue)
    assert [run.lost for run in fleet.records("done", delivery=2)] == [False] * 4
    assert len(fleet.records("start")) == 8
    assert dead_letters(server.url) == []


def test_lost_turns_true_without_redis_and_the_ack_is_still_sent(fleet, queue, proxy):
    consume(
        fleet,
        "while not lease.lost: time.sleep(0.01)",
        "visibility_timeout=2, poll_interval='100ms'",
    )
    queue.enqueue("m")
    fleet.start(redis_url=proxy.url)
    fleet.wait_for("start")
    stays(lambda: not fleet.records("done"), 2.5)

    with proxy.refusing():
        fleet.wait_for("done", lost=True)

    wait_until_empty(queue)
    assert len(fleet.records("start")) == 1


def test_a_thawed_replica_starts_nothing_that_it_had_only_claimed(fleet, queue):
    consume(fleet, options="visibility_timeout=2, poll_interval='100ms'")
    queue.enqueue_many([*numbered(300), "held", *numbered(50, "behind")])
    frozen = fleet.start()
    fleet.wait_for("start", message="held")
    frozen.freeze()
    fleet.release()
    fleet.start()
    wait_until_empty(queue)

    frozen.signal_all(signal.SIGCONT)

    fleet.wait_for("done", message="held", replica=frozen.name)
    assert frozen.stop() == 0
    assert sum(run.message.startswith("behind") for run in fleet.records("start")) == 50


def test_a_freeze_is_no_crash_once_the_worker_is_back(fleet, queue):
    consume(fleet, options="visibility_timeout=1, poll_interval='100ms', max_crashes=2")
    queue.enqueue("held")
    frozen = fleet.start()
    fleet.wait_for("start")
    frozen.freeze()
    fleet.start()
    (second,) = fleet.wait_for("start", delivery=2)
    frozen.signal_all(signal.SIGCONT)
    frozen.wait_for_log("lease lost")

    os.kill(second.pid, signal.SIGKILL)

    wait_until(lambda: queue.length() == 0 or fleet.records("start", delivery=3))
    assert queue.length() == 1


def test_the_sidecars_renewals_do_not_hide_a_lease_that_was_lost_before(fleet, queue, db):
    consume(fleet, options="visibility_timeout=1, poll_interval='100ms'")
    queue.enqueue("held")
    frozen = fleet.start()
    (first,) = fleet.wait_for("start")
    (worker,) = owners(db)
    record = db.hget(WORKERS, worker)
    frozen.freeze()
    fleet.start()
    fleet.wait_for("start", delivery=2)

    db.hset(WORKERS, worker, record)  # the sidecar's renewals show in it
    for pid in (frozen.pid, frozen.sidecar()):
        os.kill(pid, signal.SIGCONT)
    wait_for_renewals(db, worker)
    fleet.release()
    db.client_pause(500)  # so that the worker cannot ask Redis first
    os.kill(first.pid, signal.SIGCONT)

    assert [run.lost for run in fleet.wait_for("done", delivery=1)] == [True]


def test_a_lost_lease_is_counted_though_the_reply_to_its_ack_is_lost_too(fleet, queue, proxy, db):
    consume(
        fleet,
        options="visibility_timeout=1, poll_interval='100ms'",
        before="""
        from workers.broker.leases import LeaseStore

        def settle_late(*arguments, settle=LeaseStore.settling):
            record("settling")
            hold("settle")
            return settle(*arguments)

        if os.environ["TEST_REPLICA"] == "replica-1":
            LeaseStore.settling = settle_late
        """,
    )
    queue.enqueue("held")
    port = free_port()
    fleet.start(redis_url=proxy.url, http=f"127.0.0.1:{port}")
    fleet.wait_for("start")
    (worker,) = owners(db)
    (entry, _), *_ = db.xrange("q")
    fleet.release()
    fleet.wait_for("settling")
    with proxy.refusing():
        fleet.start()
        wait_until_empty(queue)
    wait_for_renewals(db, worker)

    was_lost = proxy.lose_reply(containing=b"*3\r\n*1\r\n$%d\r\n%s" % (len(entry), entry))
    fleet.release("settle")

    wait_until(was_lost.is_set)
    wait_until(lambda: scrape(port, "workqueue_lease_lost_total") == 1, 10)


def test_a_worker_that_is_killed_for_a_timeout_first_counts_what_it_lost(fleet, queue, proxy):
    consume(fleet, options="timeout=1, visibility_timeout=1, poll_interval='100ms'")
    queue.enqueue("held")
    port = free_port()
    cut_off = fleet.start(redis_url=proxy.url, http=f"127.0.0.1:{port}")
    fleet.wait_for("start")
    cut_off.freeze()
    fleet.start()
    fleet.wait_for("start", delivery=2)

    with proxy.refusing():
        cut_off.signal_all(signal.SIGCONT)
        cut_off.wait_for_log("is killed to end a handler")

    wait_until(lambda: scrape(port, "workqueue_lease_lost_total") == 1, 10)
