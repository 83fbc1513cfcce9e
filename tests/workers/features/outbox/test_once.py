"""One row makes one message."""

import time
from unittest.mock import patch

import pytest

from tests.support.databases import on
from tests.support.proxy import Proxy
from workers import Join, Queue, TaskQueue
from workers.features.outbox import store
from workers.features.outbox.table import DatabaseError, Table
from workers.testing import drain


@pytest.fixture
def ran(queue):
    ran = []
    queue.consumer(concurrency=1)(lambda number: ran.append(number))
    return ran


def unable_to_delete():
    return patch.object(Table, "delete", side_effect=DatabaseError("it has gone"))


@on("sqlite", "postgres", "pgbouncer", "mariadb")
def test_a_relay_sends_what_was_left_behind(shop, queue):
    shop.leave(*map(queue.prepare, range(1200)))
    assert shop.stored() == []

    shop.relay()

    assert shop.stored() == list(range(1200))
    assert shop.rows() == []


def test_a_row_whose_message_has_run_is_not_sent_again(shop, queue, ran):
    with unable_to_delete():
        shop.commit(queue.prepare(1), Join([queue.prepare(2)], then=queue.prepare(3)))
    drain()
    assert len(shop.rows()) == 2

    shop.relay()
    drain()

    assert ran == [1, 2, 3]
    assert shop.rows() == []


def test_a_lost_reply_doubles_nothing(shop, client):
    proxy = Proxy(client.connection_pool.connection_kwargs["port"])
    queue = Queue("jobs", int, url=proxy.url)
    lost = proxy.lose_reply(b"*1\r\n:1\r\n")
    shop.commit(queue.prepare(1))
    assert lost.is_set()
    assert (shop.stored(), len(shop.rows())) == ([1], 1)

    shop.relay()

    assert (shop.stored(), shop.rows()) == ([1], [])
    proxy.close()


@pytest.mark.parametrize("is_join", [False, True])
def test_a_sender_that_wakes_after_the_mark_has_gone_stores_nothing(
    shop, queue, ran, client, monkeypatch, wait_until, is_join
):
    send = store.OutboxStore._in_time

    def held_up(self, script):
        monkeypatch.setattr(store.OutboxStore, "_in_time", send)
        monkeypatch.setattr(store, "_TIME_TO_SEND", 30_000)
        shop.relay()
        drain()
        wait_until(lambda: not client.keys("*outbox*"))
        return send(self, script)

    monkeypatch.setattr(store, "_KEEP_CONFIRMED", 200)
    monkeypatch.setattr(store, "_TIME_TO_SEND", 100)
    monkeypatch.setattr(store.OutboxStore, "_in_time", held_up)
    shop.commit(Join([], then=queue.prepare(1)) if is_join else queue.prepare(1))
    drain()

    assert ran == [1]


def test_a_mark_is_kept_for_long_only_while_its_row_may_remain(shop, queue, client):
    with unable_to_delete():
        shop.commit(queue.prepare(1))
    (mark,) = client.keys("*outbox*")
    assert client.ttl(mark) > 29 * 86400

    shop.relay()

    assert store._TIME_TO_SEND < client.pttl(mark) <= 60_000


def test_senders_finish_each_others_half_stored_join(shop, queue, ran, ask):
    send, calls = store.OutboxStore._in_time, iter([True, False])

    def dying(self, script):
        if not next(calls):
            raise SystemError
        return send(self, script)

    with patch.object(store.OutboxStore, "_in_time", dying):
        (join_id,) = shop.commit(Join(map(queue.prepare, range(450)), then=queue.prepare(-1)))
    assert shop.stored() == []

    shop.relay()

    assert join_id in str(ask("joins", "list", "jobs"))
    drain(timeout=30)
    assert ran == [*range(450), -1]


def test_the_message_has_the_id_that_was_returned(shop, redis_url):
    tasks = TaskQueue("jobs", keep_result="1h")

    @tasks.task
    def double(number: int) -> int:
        return 2 * number

    options = {}, {"delay": "10ms"}, {"partition": "a"}, {"debounce": "b"}, {"id": "chosen"}
    ids = shop.commit(*(double.using(**each).prepare(at) for at, each in enumerate(options)))
    drain()

    assert ids[-1] == "chosen"
    assert [double.handle(each).result(0) for each in ids] == [0, 2, 4, 6, 8]


def test_a_duplicate_by_id_or_dedup_is_dropped_with_its_row(shop, queue):
    for number in 1, 2:
        shop.commit(queue.prepare(number, id="a"), queue.prepare(-number, dedup="b"))

    assert (shop.stored(), shop.rows()) == ([1, -1], [])


def test_a_delay_and_an_expiry_count_from_the_enqueue(shop, queue, ran):
    an_hour_ago = time.time_ns() - 3600 * 10**9
    with patch("time.time_ns", return_value=an_hour_ago):
        shop.leave(
            queue.prepare(1, delay="59m"),
            queue.prepare(2, delay="2h"),
            queue.prepare(3, expires="59m"),
            queue.prepare(4, delay="30m", expires="40m"),
        )

    shop.relay()
    drain(leave_delayed=True)

    assert ran == [1, 4]


def test_a_producer_whose_clock_is_wrong_keeps_the_delay(shop, queue, client):
    with patch("time.time_ns", return_value=time.time_ns() - 3600 * 10**9):
        shop.commit(queue.prepare(1, delay="30m"))

    ((_, due),) = client.zrange("{jobs}:wq1:delayed", 0, -1, withscores=True)
    assert due / 1000 - time.time() == pytest.approx(1800, abs=60)


def test_it_works_on_a_cluster(shop, cluster):
    url = f"redis+cluster://127.0.0.1:{cluster.masters[0].port}"
    queues = [Queue(key, int, url=url) for key in ("a", "b", "c")]
    shop.leave(*(each.prepare(1) for each in queues))
    shop.commit(*(Join([each.prepare(2)], then=each.prepare(3)) for each in queues))

    shop.relay()

    assert [each.length() for each in queues] == [2, 2, 2]
    assert shop.rows() == []
