import threading
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import pytest

from tests.support import wait_until
from tests.support.waiting import PATIENCE
from workers import Decision, Queue, Worker


@pytest.fixture
def queue(redis_url):
    return Queue("mail", int)


@pytest.fixture
def next_lease(queue):
    """Each call gives the next delivery, for the test to settle."""
    leases = SimpleQueue()

    @queue.consumer()
    def handle(number, lease):
        leases.put(lease)
        return Decision.DEFERRED

    with Worker(queue):
        yield lambda: leases.get(timeout=PATIENCE)


def test_fifty_racing_producers_enqueue_one(queue):
    barrier = threading.Barrier(50)

    def enqueue(number):
        barrier.wait()
        return queue.enqueue(number, dedup="same")

    with ThreadPoolExecutor(50) as pool:
        assert len(set(pool.map(enqueue, range(50)))) == 1
    assert queue.length() == 1


def test_keys_are_apart_by_text_and_by_queue(queue):
    ids = {queue.enqueue(1, dedup=key) for key in ("a", "A", 'a"\\\n{é}\0', "a")}
    other = Queue("other", int)
    other.enqueue(1, dedup="a")
    assert (len(ids), queue.length(), other.length()) == (3, 3, 1)


def test_the_key_holds_while_delayed_running_and_retrying_and_ends_with_the_ack(
    queue, next_lease, client
):
    first = queue.enqueue(1, dedup="key", delay="200ms")
    assert queue.enqueue(2, dedup="key") == first

    lease = next_lease()
    assert queue.enqueue(3, dedup="key") == first == lease.id

    lease.retry_after("500ms")
    wait_until(lambda: client.exists("{mail}:wq1:retries"))
    assert queue.enqueue(4, dedup="key") == first

    next_lease().ack()
    wait_until(lambda: queue.length() == 0)
    assert not client.keys("*dedup*")
    assert queue.enqueue(5, dedup="key") != first
    next_lease().ack()


def test_parking_ends_the_key(queue, next_lease):
    first = queue.enqueue(1, dedup="key")
    next_lease().reject("no")
    wait_until(lambda: queue.length() == 0)
    assert queue.enqueue(2, dedup="key") != first
    next_lease().ack()


def test_a_plain_consumers_ack_ends_the_key(queue, client):
    first = queue.enqueue(1, dedup="key")
    client.xgroup_create("mail", "workqueue", 0)
    client.xreadgroup("workqueue", "plain", {"mail": ">"})
    assert queue.enqueue(2, dedup="key") == first
    client.xack("mail", "workqueue", first)
    client.xdel("mail", first)
    assert queue.enqueue(3, dedup="key") != first


def test_dedup_for_makes_it_safe_to_enqueue_again_after_the_run(queue, next_lease, client):
    first = queue.enqueue(1, dedup="key", dedup_for="1h")
    next_lease().ack()
    wait_until(lambda: queue.length() == 0)
    assert queue.enqueue(1, dedup="key", dedup_for="1h") == first
    assert queue.length() == 0
    assert 3500 < client.ttl("{mail}:wq1:dedup:key") <= 3600


def test_dedup_for_ends(queue, next_lease):
    first = queue.enqueue(1, dedup="key", dedup_for="100ms")
    next_lease().ack()
    wait_until(lambda: queue.enqueue(2, dedup="key") != first)
    next_lease().ack()


@pytest.mark.parametrize(
    "terms", [{"dedup": ""}, {"dedup": 7}, {"dedup": "k" * 1025}, {"dedup_for": "1m"}], ids=len
)
def test_a_bad_key_is_refused(queue, client, terms):
    with pytest.raises(ValueError, match="dedup"):
        queue.enqueue(1, **terms)
    assert client.dbsize() == 0
