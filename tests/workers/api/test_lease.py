"""The verbs and facts of a lease, and the backstop for one that nobody settles."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import stays, wait_until
from tests.support.letters import clear_dead
from tests.support.wire import pending
from workers import Decision, Queue


def defer_first_delivery(queue, **options):
    """Returns the list that receives every lease. Later deliveries are acknowledged."""
    leases = []

    @queue.consumer(**options)
    def handle(message, lease):
        leases.append(lease)
        return Decision.DEFERRED if lease.delivery == 1 else Decision.ACK

    return leases


def test_a_first_delivery_describes_itself(queue, work):
    leases = defer_first_delivery(queue)
    message_id = queue.enqueue(7)
    work(queue)

    (lease,) = wait_until(lambda: leases)

    assert (lease.id, lease.queue, lease.delivery, lease.failures) == (message_id, "jobs", 1, 0)
    assert (lease.lost, lease.stopping, lease.resources) == (False, False, None)
    lease.ack()


def test_retry_costs_no_failure(queue, work):
    leases = defer_first_delivery(queue, visibility_timeout="400ms")
    queue.enqueue(7)
    work(queue)

    wait_until(lambda: leases)[0].retry()

    wait_until(lambda: queue.length() == 0)
    assert [(lease.delivery, lease.failures) for lease in leases] == [(1, 0), (2, 0)]


def test_reject_parks_and_sending_back_keeps_the_id_and_raises_delivery(
    queue, work, admin, dead_letters
):
    leases = defer_first_delivery(queue)
    message_id = queue.enqueue(7)
    work(queue)

    wait_until(lambda: leases)[0].reject("no such customer")

    (letter,) = wait_until(dead_letters)
    assert (letter.id, letter.data, letter.reason) == (message_id, b"7", "no such customer")
    assert queue.length() == 0
    clear_dead(admin, "retry", [message_id])
    wait_until(lambda: len(leases) == 2)
    assert (leases[1].id, leases[1].delivery) == (message_id, 2)


@pytest.mark.parametrize("answer", [Decision.ACK, Decision.RETRY, Decision.DEFERRED, RuntimeError])
def test_the_first_settlement_wins_and_later_ones_never_raise(
    queue, work, dead_letters, flavoured, answer
):
    survived = []

    @queue.consumer()
    @flavoured
    def handle(message, lease):
        lease.reject("first")
        lease.ack()
        lease.retry()
        lease.retry_after("no duration")
        lease.reject("second")
        survived.append(lease)
        if answer is RuntimeError:
            raise RuntimeError
        return answer

    queue.enqueue(7)
    worker = work(queue)

    assert [letter.reason for letter in wait_until(dead_letters)] == ["first"]
    assert worker.close()
    survived[0].ack()
    assert len(dead_letters()) == 1


def test_of_threads_that_race_to_settle_one_wins(queue, work, admin):
    leases = defer_first_delivery(queue, concurrency=40)
    queue.enqueue_many(range(40))
    worker = work(queue)
    wait_until(lambda: len(leases) == 40)
    together = threading.Barrier(4)

    def settle_all(settle):
        for lease in leases:
            together.wait()
            settle(lease)

    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(settle_all, [lambda lease: lease.ack(), lambda lease: lease.reject("no")] * 2)
        )

    assert worker.close()
    census = admin.stats()
    assert (census.entries, sum(census.totals.values())) == (0, 40)
    assert not any(lease.lost for lease in leases)


def test_a_settlement_inside_the_handler_waits_for_its_return(queue, work, go, flavoured):
    acked = threading.Event()

    @queue.consumer()
    @flavoured
    def handle(message, lease):
        lease.ack()
        acked.set()
        go.wait()

    queue.enqueue(7)
    work(queue)

    wait_until(acked.is_set)
    stays(lambda: queue.length() == 1, 0.4)
    go.set()
    wait_until(lambda: queue.length() == 0)


def test_settling_does_not_wait_for_redis(start_redis, work):
    server = start_redis()
    queue = Queue("jobs", int, url=server.url)
    leases = defer_first_delivery(queue)
    queue.enqueue(7)
    worker = work(queue)
    (lease,) = wait_until(lambda: leases)

    with ThreadPoolExecutor(1) as pool, server.frozen():
        pool.submit(lease.ack).result(timeout=2)

    wait_until(lambda: queue.length() == 0)
    assert worker.close()


@pytest.mark.parametrize(("delay", "visibility"), [(0.05, "1h"), (1.2, "400ms")])
def test_retry_after_is_never_early_and_waits_for_no_poll(
    queue, work, flavoured, delay, visibility
):
    times = []

    @queue.consumer(visibility_timeout=visibility, poll_interval="1h")
    @flavoured
    def handle(message, lease):
        times.append(time.time())
        if lease.delivery == 1:
            lease.retry_after(delay)

    queue.enqueue(7)
    work(queue)

    wait_until(lambda: queue.length() == 0)
    first, second = times
    assert second - first >= delay


def test_a_waiting_retry_holds_no_slot_and_outlives_its_worker(queue, work):
    runs = []

    @queue.consumer()
    def handle(message, lease):
        runs.append((message, time.time()))
        if (message, lease.delivery) == (1, 1):
            lease.retry_after(2)

    queue.enqueue_many([1, 2])
    first = work(queue)
    wait_until(lambda: len(runs) >= 2)
    assert first.close()

    work(queue)

    wait_until(lambda: queue.length() == 0)
    assert [message for message, _ in runs] == [1, 2, 1]
    assert runs[2][1] - runs[0][1] >= 2


@pytest.mark.parametrize(
    "settle",
    [lambda lease: lease.ack(), lambda lease: lease.retry(), lambda lease: lease.reject("no")],
    ids=["ack", "retry", "reject"],
)
def test_only_the_owner_can_settle(queue, work, client, dead_letters, settle):
    leases = defer_first_delivery(queue, visibility_timeout="1h")
    message_id = queue.enqueue(7)
    worker = work(queue)
    (lease,) = wait_until(lambda: leases)
    client.xclaim("jobs", "workqueue", "another", 0, [message_id], justid=True)

    settle(lease)

    assert worker.close()
    assert [row["consumer"] for row in pending(client)] == [b"another"]
    assert (queue.length(), dead_letters()) == (1, [])


def test_stopping_turns_true_at_shutdown(queue, work):
    leases = defer_first_delivery(queue)
    queue.enqueue(7)
    worker = work(queue)
    (lease,) = wait_until(lambda: leases)

    assert not worker.await_quiescent(0.05)

    assert lease.stopping
    lease.ack()


class TestLeakBackstop:
    @pytest.fixture(autouse=True)
    def short_leases(self, monkeypatch):
        monkeypatch.setenv("WORKQUEUE_VISIBILITY_TIMEOUT", "1s")
        monkeypatch.setenv("WORKQUEUE_MAX_LEASE_AGE", "400ms")
        monkeypatch.setenv("WORKQUEUE_POLL_INTERVAL", "100ms")

    def test_a_forgotten_lease_is_given_up_and_logged(self, queue, work, caplog):
        leases = defer_first_delivery(queue)
        began = time.time()
        message_id = queue.enqueue(7)

        work(queue)

        wait_until(lambda: queue.length() == 0)
        assert time.time() - began >= 0.4
        assert [lease.delivery for lease in leases] == [1, 2]
        assert leases[0].lost
        assert any(vars(record).get("message_id") == message_id for record in caplog.records)

    @pytest.mark.parametrize("ending", [lambda: False, lambda: 1 / 0], ids=["false", "raise"])
    def test_a_probe_keeps_it_for_as_long_as_it_is_true(self, queue, work, go, ending):
        deliveries = []

        @queue.consumer()
        def handle(message, lease):
            deliveries.append(lease.delivery)
            lease.bind_liveness(lambda: ending() if go.is_set() else True)
            return Decision.DEFERRED if lease.delivery == 1 else Decision.ACK

        queue.enqueue(7)
        work(queue)

        wait_until(lambda: deliveries)
        stays(lambda: deliveries == [1], 2)
        go.set()
        wait_until(lambda: deliveries == [1, 2])

    def test_a_running_handler_is_never_a_leak(self, queue, work, go, client):
        leases = []
        queue.consumer(concurrency=2)(lambda message, lease: leases.append(lease) or go.wait())
        queue.enqueue(7)
        work(queue)
        wait_until(lambda: leases)
        owner = pending(client)[0]["consumer"]

        stays(lambda: len(leases) == 1 and pending(client)[0]["consumer"] == owner, 1.5)
