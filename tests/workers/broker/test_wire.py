"""A fleet may mix our workers with plain consumers, in either direction of a rollout."""

import pytest
from redis.crc import key_slot

from tests.support import stays, wait_until
from tests.support.wire import PlainConsumer, pending
from workers import ConfigurationError, Queue, Worker


def groups(client):
    return [group["name"] for group in client.xinfo_groups("jobs")]


def test_a_bare_xadd_from_before_the_group_existed_is_a_message(queue, work, client):
    seen = []
    queue.consumer()(lambda message, lease: seen.append((message, lease.id)))
    first = client.xadd("jobs", {"data": "1"})
    second = client.xadd("jobs", {"trace": "x", "data": " 2\r\n", "origin": "go"})

    work(queue)

    wait_until(lambda: queue.length() == 0)
    assert seen == [(1, first.decode()), (2, second.decode())]
    assert groups(client) == [b"workqueue"]


def test_a_worker_makes_the_stream_if_there_is_none(queue, work, client):
    queue.consumer()(lambda message: None)

    work(queue)

    assert (client.type("jobs"), groups(client)) == (b"stream", [b"workqueue"])


def test_an_existing_group_is_used_as_it_stands(queue, work, client):
    seen = []
    queue.consumer()(lambda message: seen.append(message))
    queue.enqueue(1)
    client.xgroup_create("jobs", "workqueue", "$")
    queue.enqueue(2)

    work(queue)

    assert wait_until(lambda: seen) == [2]


def test_a_second_group_is_refused_unless_it_was_chosen(queue, client):
    queue.consumer()(lambda message: None)
    PlainConsumer(client, timeout=1, group="billing")

    with pytest.raises(ConfigurationError, match="billing"):
        Worker(queue).start()

    assert groups(client) == [b"billing"]


def test_we_take_over_a_plain_consumers_group_and_what_it_left_pending(work, client):
    seen, queue = [], Queue("jobs", int, group="billing")
    plain = PlainConsumer(client, timeout=0.5, group="billing")
    queue.enqueue_many(range(5))
    plain.settle(plain.take(1))
    plain.take(2)

    @queue.consumer(visibility_timeout="500ms", poll_interval="50ms")
    def handle(message, lease):
        seen.append((message, lease.delivery))

    work(queue)

    wait_until(lambda: queue.length() == 0)
    assert sorted(seen) == [(1, 2), (2, 2), (3, 1), (4, 1)]
    assert (groups(client), pending(client, group="billing")) == ([b"billing"], [])


def test_what_a_plain_consumer_is_running_is_left_to_it_with_a_warning(queue, work, client, caplog):
    seen = []
    queue.enqueue(1)
    PlainConsumer(client, timeout=60, name="the-go-service").take()
    queue.consumer(visibility_timeout="1m", poll_interval="50ms")(lambda n: seen.append(n))

    work(queue)

    stays(lambda: not seen, 0.5)
    assert "the-go-service" in caplog.text


def test_a_plain_consumer_never_gets_an_entry_that_we_are_running(queue, work, go, client):
    seen = []
    queue.consumer(concurrency=3, visibility_timeout=1)(lambda n: seen.append(n) or go.wait())
    queue.enqueue_many(range(3))
    work(queue)
    wait_until(lambda: len(seen) == 3)

    plain = PlainConsumer(client, timeout=1)
    stays(lambda: not plain.take(), 2.5)


def test_after_a_rollback_a_plain_consumer_finishes_everything(fleet, queue, client, admin):
    fleet.write_app("""
        @Queue("jobs", int).consumer(visibility_timeout="1m", backoff="1h")
        def handle(message, lease):
            if message == 1:
                return lease.retry_after("1h")
            if message == 2:
                raise RuntimeError
            record("start")
            hold()
    """)
    ids = queue.enqueue_many([1, 2, 3, 4])
    ours = fleet.start()
    fleet.wait_for("start")
    wait_until(lambda: admin.stats().delayed == 2)
    ours.kill()

    plain, taken = PlainConsumer(client, timeout=0.3), {}

    def finish():
        taken.update(plain.take())
        plain.settle(taken)
        return queue.length() == 0

    wait_until(finish)
    assert taken == dict(zip(ids, [b"1", b"2", b"3", b"4"], strict=True))


def test_a_retry_that_a_plain_consumer_took_early_does_not_run_again(queue, work, client, admin):
    seen = []
    queue.consumer()(lambda message, lease: seen.append(message) or lease.retry_after(1.5))
    queue.enqueue(1)
    work(queue)
    wait_until(lambda: admin.stats().delayed == 1)

    assert PlainConsumer(client, timeout=0).take()

    stays(lambda: seen == [1], 2)
    assert [row["consumer"] for row in pending(client)] == [b"plain"]


def test_an_entry_deleted_while_it_waits_is_forgotten(queue, work, client, admin):
    seen = []
    queue.consumer()(lambda message, lease: seen.append(message) or lease.retry_after(1))
    message_id = queue.enqueue(1)
    work(queue)
    wait_until(lambda: admin.stats().delayed == 1)

    client.xdel("jobs", message_id)

    wait_until(lambda: not pending(client))
    assert seen == [1]


@pytest.mark.parametrize("key", ["jobs", "jobs-pending/v2", "{shop}:jobs", "odd}name"])
def test_all_else_is_versioned_and_lies_in_the_slot_of_the_stream(work, client, key):
    seen, queue = [], Queue(key, int)

    @queue.consumer()
    def handle(message, lease):
        seen.append(message)
        return lease.reject("no") if message else 1 / 0

    queue.enqueue_many([0, 1])
    queue.enqueue(2, delay="1h", dedup="once")
    work(queue)
    wait_until(lambda: len(seen) == 2 and queue.length() == 1)

    others = set(client.keys()) - {key.encode()}
    assert {key_slot(name) for name in others} == {key_slot(key.encode())}
    assert all(b":wq1:" in name for name in others)
