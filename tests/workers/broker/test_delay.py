import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from tests.support import wait_until
from workers import Decision, Queue, Worker


@pytest.fixture
def queue(redis_url):
    return Queue("mail", int)


def test_delayed_messages_keep_their_ids_and_come_unpolled_but_never_early(
    queue, client, no_polling
):
    def now():
        seconds, micros = client.time()
        return seconds + micros / 1e6

    runs = {}

    @queue.consumer()
    def handle(number, lease):
        runs[number] = now(), lease.id, lease.delivery

    with Worker(queue):
        start = now()
        due = {1: start + 0.3, 2: start + 0.4, 3: start + 0.6}
        ids = {n: queue.enqueue(n, at=datetime.fromtimestamp(due[n], UTC)) for n in (1, 2)}
        ids[3] = queue.enqueue(3, delay="600ms")
        wait_until(lambda: len(runs) == 3)
    for number, (started, message_id, delivery) in runs.items():
        assert started >= due[number]
        assert (message_id, delivery) == (ids[number], 1)


def test_a_far_due_time_is_met_though_nothing_wakes_the_worker(queue):
    runs = []
    queue.consumer(poll_interval="1h")(runs.append)
    with Worker(queue):
        queue.enqueue(1)
        wait_until(lambda: runs == [1])
        queue.enqueue(2, delay="2s")
        wait_until(lambda: runs == [1, 2])


def test_a_delayed_message_lies_outside_the_stream(queue):
    queue.enqueue(1, delay="1h")
    queue.enqueue_many([2, 3], at=datetime.now(UTC) + timedelta(days=400))
    assert queue.length() == 0


def test_a_time_that_has_passed_means_now(queue):
    queue.enqueue(1, at=datetime(2001, 1, 1, tzinfo=UTC))
    queue.enqueue(2, delay=0)
    assert queue.length() == 2


@pytest.mark.parametrize(
    ("terms", "complaint"),
    [
        ({"at": datetime(2030, 1, 1)}, "time zone"),
        ({"at": "tomorrow"}, "needs a datetime"),
        ({"delay": -1}, "not a duration"),
        ({"delay": float("nan")}, "not a duration"),
        ({"delay": 1, "at": datetime(2030, 1, 1, tzinfo=UTC)}, "not both"),
    ],
)
def test_a_bad_time_is_refused_and_nothing_is_stored(queue, client, terms, complaint):
    with pytest.raises(ValueError, match=complaint):
        queue.enqueue(1, **terms)
    assert client.dbsize() == 0


def test_many_that_fall_due_together_each_run_once_across_workers(queue, client):
    runs = []
    queue.consumer(concurrency=4)(runs.append)
    queue.enqueue_many(range(1000), delay="100ms")
    with Worker(queue), Worker(queue):
        wait_until(lambda: len(runs) >= 1000 and queue.length() == 0)
    assert sorted(runs) == list(range(1000))
    assert not client.keys("*delayed*") + client.keys("*moved*")


def test_cancel_deletes_a_delayed_message_and_leaves_nothing(queue, client):
    message_id = queue.enqueue(1, delay="1h", dedup="one", dedup_for="1h")
    assert asyncio.run(queue.acancel(message_id))
    assert not queue.cancel(message_id)
    assert client.dbsize() == 0


def test_cancel_deletes_a_ready_message(queue):
    runs = []
    queue.consumer()(runs.append)
    first, _ = queue.enqueue_many([1, 2])
    assert queue.cancel(first)
    with Worker(queue):
        wait_until(lambda: queue.length() == 0)
    assert runs == [2]


def test_cancel_refuses_a_running_message_and_takes_it_once_it_waits_again(queue):
    leases = []

    @queue.consumer()
    def handle(number, lease):
        leases.append(lease)
        return Decision.DEFERRED

    message_id = queue.enqueue(1, delay="10ms")
    with Worker(queue):
        wait_until(lambda: leases)
        assert not queue.cancel(message_id)
        leases[0].retry_after("1h")
        wait_until(lambda: queue.cancel(message_id))
    assert queue.length() == 0


@pytest.mark.parametrize("message_id", ["", "nonsense", "1-1", "-", "+", "9" * 30 + "-0"])
def test_cancel_of_an_unknown_id_is_false(queue, message_id):
    queue.enqueue(1)
    assert queue.cancel(message_id) is False
    assert queue.length() == 1
