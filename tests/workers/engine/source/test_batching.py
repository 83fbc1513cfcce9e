"""Speed may cost no guarantee. Each test first lets quick messages make the batches grow."""

import asyncio
import time

import pytest

from tests.support import stays, wait_until
from tests.support.wire import pending
from workers import Queue

QUICK = 3000


@pytest.fixture(params=["sync", "async"])
def consume(request, go):
    """Declares a consumer that holds each message for which `is_slow` is true until `go`."""

    def declare(queue, is_slow, **options):
        runs = []

        def handle(message, lease):
            runs.append((message, lease.delivery, lease.failures))
            if is_slow(message):
                go.wait()

        async def handle_async(message, lease):
            runs.append((message, lease.delivery, lease.failures))
            while is_slow(message) and not go.is_set():
                await asyncio.sleep(0.01)

        queue.consumer(**options)(handle if request.param == "sync" else handle_async)
        return runs

    return declare


def calls(client, command):
    return client.info("commandstats").get(f"cmdstat_{command}", {"calls": 0})["calls"]


def test_quick_messages_are_claimed_and_acknowledged_in_batches(queue, work, client, consume):
    consume(queue, lambda message: False)
    queue.enqueue_many(range(QUICK))
    client.config_resetstat()

    work(queue)

    wait_until(lambda: queue.length() == 0)
    assert calls(client, "xreadgroup") < QUICK / 5
    assert calls(client, "xack") < QUICK / 5


def test_slow_work_is_claimed_only_for_free_slots(queue, work, client, flavoured):
    held = []

    @queue.consumer(concurrency=2)
    @flavoured
    def handle(message):
        time.sleep(0.15)
        held.append(len(pending(client)))
        time.sleep(0.1)

    queue.enqueue_many(range(12))
    work(queue)

    wait_until(lambda: queue.length() == 0)
    assert max(held) == 2


def test_a_new_replica_gets_its_share_of_slow_work_at_once(queue, work, consume):
    runs = consume(queue, lambda message: True, concurrency=3, poll_interval="1h")
    queue.enqueue_many(range(6))
    work(queue)
    wait_until(lambda: len(runs) == 3)

    work(queue)

    wait_until(lambda: sorted(runs) == [(message, 1, 0) for message in range(6)])


def test_behind_a_slow_message_the_rest_go_back_and_before_it_all_are_acknowledged(
    queue, work, client, admin, consume
):
    runs = consume(queue, lambda n: n == QUICK, visibility_timeout="1h", poll_interval="1h")
    queue.enqueue_many(range(QUICK + 500))

    work(queue)

    wait_until(lambda: len(runs) == QUICK + 1)
    wait_until(lambda: queue.length() == 500, what="the acks are flushed")
    wait_until(lambda: admin.stats().ready == 499, what="the rest are given back")
    assert len(pending(client)) > 1, "no batch had formed, so this test saw nothing"

    work(queue)

    wait_until(lambda: queue.length() == 1)
    assert sorted(runs) == [(message, 1, 0) for message in range(QUICK + 500)]


def test_what_was_given_back_is_not_blamed_for_a_crash(fleet, queue, admin, dead_letters):
    fleet.write_app(f"""
        @Queue("jobs", int).consumer(max_crashes=1)
        def handle(message, lease):
            if message == {QUICK}:
                record("slow")
                hold()
                os.kill(os.getpid(), signal.SIGKILL)
            if message > {QUICK}:
                record("behind", delivery=lease.delivery, failures=lease.failures)
    """)
    queue.enqueue_many(range(QUICK + 20))
    fleet.start()
    fleet.wait_for("slow")
    wait_until(lambda: admin.stats().running == 1)

    fleet.release()

    wait_until(lambda: queue.length() == 0)
    assert [(run.delivery, run.failures) for run in fleet.records("behind")] == [(1, 0)] * 19
    assert [letter.data for letter in dead_letters()] == [b"%d" % QUICK]


def test_large_messages_are_claimed_few_at_a_time(work, client):
    queue = Queue("jobs", bytes)
    queue.consumer()(lambda message: None)
    queue.enqueue_many([b"x" * 512 * 1024] * 96)
    client.config_resetstat()

    work(queue)

    wait_until(lambda: queue.length() == 0)
    assert calls(client, "xreadgroup") >= 96 / 8


def test_the_gate_is_asked_before_each_start_within_a_batch(queue, work, go, admin, consume):
    def gate():
        return len(runs) < QUICK or go.is_set()

    runs = consume(queue, lambda message: False, ready=gate, poll_interval="50ms")
    queue.enqueue_many(range(QUICK + 500))

    work(queue)

    wait_until(lambda: admin.stats().ready == queue.length() == 500)
    stays(lambda: len(runs) == QUICK, 0.3)
    go.set()
    wait_until(lambda: queue.length() == 0)
    assert runs == [(message, 1, 0) for message in range(QUICK + 500)]


def test_first_deliveries_keep_their_order_across_give_backs(queue, work):
    seen = []

    @queue.consumer()
    def handle(message):
        seen.append(message)
        if message % 2000 == 1500:
            time.sleep(0.35)

    queue.enqueue_many(range(8000))
    work(queue)

    wait_until(lambda: queue.length() == 0)
    assert seen == list(range(8000))


def test_a_gate_that_closes_for_a_moment_keeps_the_order(queue, work, consume):
    refusals = []

    def gate():
        if len(runs) == QUICK:
            if not refusals:
                return bool(refusals.append(1))
            time.sleep(0.03)  # long enough for the refused message to be on its way back
        return True

    runs = consume(queue, lambda message: False, ready=gate, poll_interval="50ms")
    queue.enqueue_many(range(QUICK + 500))

    work(queue)

    wait_until(lambda: queue.length() == 0)
    assert refusals
    assert [message for message, _, _ in runs] == list(range(QUICK + 500))


@pytest.mark.parametrize("concurrency", [1, 8])
def test_workers_that_share_a_backlog_run_each_message_once(queue, work, consume, concurrency):
    runs = consume(queue, lambda message: False, concurrency=concurrency)
    for _ in range(3):
        work(queue)

    queue.enqueue_many(range(10_000))

    wait_until(lambda: queue.length() == 0)
    assert sorted(runs) == [(message, 1, 0) for message in range(10_000)]


def test_a_batched_ack_spares_the_entry_that_another_has_taken(queue, work, client):
    taken = []

    @queue.consumer(visibility_timeout="1h")
    def handle(message, lease):
        if message == QUICK:
            taken.extend(client.xclaim("jobs", "workqueue", "another", 0, [lease.id], justid=True))

    queue.enqueue_many(range(QUICK + 500))
    worker = work(queue)

    wait_until(lambda: queue.length() <= 1)
    assert worker.close()
    assert [entry for entry, _ in client.xrange("jobs")] == taken


def test_a_stop_gives_back_what_was_claimed_but_not_started(queue, work, go, admin, consume):
    runs = consume(queue, lambda message: message == QUICK)
    queue.enqueue_many(range(QUICK + 500))
    worker = work(queue)
    wait_until(lambda: len(runs) > QUICK)

    assert not worker.await_quiescent(0)
    go.set()

    assert worker.await_quiescent(30)
    assert (len(runs), admin.stats().ready, queue.length()) == (QUICK + 1, 499, 499)
