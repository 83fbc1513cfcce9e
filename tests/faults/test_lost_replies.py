"""A command runs, and its reply never arrives."""

import pytest

from tests.faults.scenes import consume, messages, wait_until_empty
from tests.support import free_port, wait_until
from tests.support.scraping import scrape
from workers import Queue, ReplyLostError, Worker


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

    lost = proxy.lose_reply(b"*3\r\n*0\r\n*0\r\n:0")  # of an ack in bulk: none refused, none left
    fleet.release()
    wait_until(lost.is_set)
    queue.enqueue("after")

    wait_until(lambda: scrape(port, "workqueue_messages_total", outcome="processed") == 3)
    assert [fields[b"data"] for _, fields in db.xrange("next")] == [b"warm-up", b"held", b"after"]
    assert scrape(port, "workqueue_lease_lost_total") == 0
