import os
import signal

import pytest

from tests.support import stays, wait_until
from tests.support.servers import cluster_port
from workers import ConfigurationError, Decision, InvalidMessageError, Queue, Worker


@pytest.fixture
def orders(redis_url):
    return Queue("orders", int)


@pytest.fixture
def mail(redis_url):
    return Queue("mail", str)


def first_lease(queue):
    """Declare a handler that defers, and return a function that waits for its lease."""
    leases = []

    @queue.consumer()
    def handle(number, lease):
        leases.append(lease)
        return Decision.DEFERRED

    queue.enqueue(1)
    return lambda: wait_until(lambda: leases)[0]


def payloads(client, key):
    return [fields[b"data"].decode() for _, fields in client.xrange(key)]


def test_follow_ups_appear_with_the_ack_and_not_before(orders, mail, client):
    def lengths():
        with client.pipeline() as together:
            return together.xlen("orders").xlen("mail").execute()

    leased = first_lease(orders)
    with Worker(orders):
        lease = leased()
        lease.enqueue_on_ack(mail, "receipt")
        lease.enqueue_on_ack(mail, "survey")
        stays(lambda: lengths() == [1, 0], 0.1)
        lease.ack()
        assert wait_until(lambda: (now := lengths()) != [1, 0] and now) == [0, 2]
    assert payloads(client, "mail") == ["receipt", "survey"]


def test_only_the_delivery_that_is_acknowledged_has_its_follow_ups(orders, mail, client):
    @orders.consumer(backoff="10ms")
    def handle(number, lease):
        lease.enqueue_on_ack(mail, f"{number}.{lease.delivery}")
        if number == 2:
            lease.reject("no")
        elif lease.delivery == 1:
            raise RuntimeError("not this time")
        elif lease.delivery == 2:
            lease.retry_after(0)

    orders.enqueue_many([1, 2])
    with Worker(orders):
        wait_until(lambda: orders.length() == 0)
    assert payloads(client, "mail") == ["1.3"]


def test_a_lost_lease_gives_neither(orders, mail, client):
    leased = first_lease(orders)
    with Worker(orders):
        lease = leased()
        client.xclaim("orders", "workqueue", "another", 0, [lease.id])
        lease.enqueue_on_ack(mail, "receipt")
        lease.ack()
    assert (orders.length(), mail.length()) == (1, 0)


def test_a_crash_gives_neither(fleet, orders, client):
    fleet.write_app("""
        @Queue("orders", int).consumer()
        def handle(number, lease):
            lease.enqueue_on_ack(Queue("mail", str), str(lease.delivery))
            record("asked")
            if lease.delivery == 1:
                hold()
    """)
    fleet.start()
    orders.enqueue(1)
    os.kill(fleet.wait_for("asked")[0].pid, signal.SIGKILL)
    wait_until(lambda: orders.length() == 0)
    assert payloads(client, "mail") == ["2"]


def test_a_follow_up_takes_a_delay_and_its_own_messages_dedup_key(orders):
    runs = []

    @orders.consumer()
    def count_down(number, lease):
        runs.append(number)
        if number:
            lease.enqueue_on_ack(orders, number - 1, delay="20ms", dedup="chain")
            lease.enqueue_on_ack(orders, 99, dedup="chain")

    orders.enqueue(3, dedup="chain")
    with Worker(orders):
        wait_until(lambda: 0 in runs)
    assert runs == [3, 2, 1, 0]


def test_a_follow_up_that_cannot_be_stored_holds_the_ack_back(orders, mail, client, caplog):
    client.set("mail", "not a stream")
    leased = first_lease(orders)
    with Worker(orders):
        leased().enqueue_on_ack(mail, "receipt")
        leased().ack()
    assert orders.length() == 1
    assert "follow-up" in caplog.text


def test_a_bad_follow_up_raises_in_the_handler(orders, mail, start_redis):
    leased = first_lease(orders)
    with Worker(orders):
        with pytest.raises(InvalidMessageError):
            leased().enqueue_on_ack(mail, 7)
        with pytest.raises(ConfigurationError, match="another Redis"):
            leased().enqueue_on_ack(Queue("far", str, url=start_redis().url), "receipt")
        leased().ack()


def test_on_cluster_follow_ups_need_one_slot(start_redis):
    server = start_redis("--cluster-enabled", "yes", port=cluster_port())
    with server.client() as client:
        client.execute_command("CLUSTER ADDSLOTS", *range(16384))
        wait_until(lambda: b"cluster_state:ok" in client.execute_command("CLUSTER", "INFO"))
    url = f"redis+cluster://127.0.0.1:{server.port}"
    orders, near, far = (Queue(key, int, url=url) for key in ("{shop}:a", "{shop}:b", "mail"))
    leased = first_lease(orders)
    with Worker(orders):
        with pytest.raises(ConfigurationError, match="slot"):
            leased().enqueue_on_ack(far, 2)
        leased().enqueue_on_ack(near, 2, dedup="key")
        leased().ack()
    assert (orders.length(), near.length(), far.length()) == (0, 1, 0)
