"""A partition keeps its order, and a row that is refused holds up no other partition."""

import itertools
from unittest.mock import patch

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support import free_port
from tests.support.databases import on
from workers import Join, Queue, TaskQueue
from workers.features.outbox import relay
from workers.features.outbox.rounds import Round
from workers.features.outbox.table import DatabaseError, Table
from workers.telemetry import catalogue
from workers.telemetry.metrics import Series
from workers.testing import drain


@on("sqlite", "postgres", "mariadb")
def test_a_producer_first_sends_what_is_ahead_in_its_partition(shop, queue):
    shop.leave(queue.prepare(1, partition="a"), queue.prepare(2, partition="b"))

    shop.commit(queue.prepare(3, partition="a"), queue.prepare(4, partition="a"))

    assert shop.stored() == [1, 3, 4]


def test_and_what_is_ahead_of_a_join_that_is_ahead(shop, queue):
    members = [queue.prepare(2, partition="b"), queue.prepare(3, partition="a")]
    shop.leave(queue.prepare(1, partition="b"), Join(members, then=queue.prepare(-1)))

    shop.commit(queue.prepare(4, partition="a"))

    assert shop.stored() == [1, 2, 3, 4]


def test_behind_a_long_backlog_it_leaves_its_row_to_the_relay(shop, queue):
    shop.leave(*(queue.prepare(number, partition="a") for number in range(300)))

    shop.commit(queue.prepare(300, partition="a"), queue.prepare(-1))
    assert shop.stored() == [-1]

    shop.relay()
    assert shop.stored() == [-1, *range(301)]


def test_a_producer_sends_all_of_a_large_transaction(shop, queue):
    shop.commit(*(queue.prepare(number, partition="a") for number in range(1100)))

    assert shop.stored() == list(range(1100))


def test_a_late_row_does_not_replace_a_newer_debounced_message(shop, queue):
    shop.leave(queue.prepare(1, debounce="a"))
    shop.commit(queue.prepare(2, debounce="a"))

    shop.relay()

    assert shop.stored() == [2]


@on("postgres")
def test_a_row_that_commits_behind_a_relay_is_not_overtaken(shop, queue, monkeypatch):
    monkeypatch.setattr(relay, "_PAGE", 1)
    send = Round.send

    def then_commit(self, heads):
        monkeypatch.setattr(Round, "send", send)
        send(self, heads)
        with shop.dying():
            slow.commit()
        shop.leave(queue.prepare(2, partition="a"))

    with shop.engine.connect() as slow:
        shop.outbox.enqueue(slow, queue.prepare(1, partition="a"))
        shop.leave(queue.prepare(-1), queue.prepare(-2))
        monkeypatch.setattr(Round, "send", then_commit)
        shop.relay()
    shop.relay()

    assert shop.stored() == [-1, -2, 1, 2]


@on("postgres", "mariadb")
def test_an_open_transaction_holds_up_no_other(shop, queue):
    with shop.engine.connect() as slow:
        shop.outbox.enqueue(slow, queue.prepare(0, partition="a"))
        shop.commit(*(queue.prepare(number, partition="a") for number in range(1, 400)))

        assert (shop.stored(), shop.rows()) == (list(range(1, 400)), [])


_MESSAGES = st.sampled_from(["a", "b", None])
_TRANSACTIONS = st.tuples(
    st.lists(_MESSAGES | st.lists(_MESSAGES, min_size=1, max_size=3), min_size=1, max_size=3),
    st.sampled_from(["sends", "dies", "dies", "cannot delete"]),
)


@settings(max_examples=40, suppress_health_check=list(HealthCheck))
@given(st.lists(_TRANSACTIONS, min_size=2, max_size=6))
def test_any_mix_of_producers_keeps_each_partitions_order(shop, queue, client, transactions):
    client.flushall()
    numbers, partitions = itertools.count(), {}

    def prepared(shape):
        if isinstance(shape, list):
            return Join(map(prepared, shape), then=queue.prepare(-1))
        partitions[number := next(numbers)] = shape
        return queue.prepare(number, partition=shape)

    for shapes, fate in transactions:
        if fate == "cannot delete":
            with patch.object(Table, "delete", side_effect=DatabaseError):
                shop.commit(*map(prepared, shapes))
        else:
            (shop.commit if fate == "sends" else shop.leave)(*map(prepared, shapes))
    shop.relay()

    stored = shop.stored()
    assert sorted(stored) == list(partitions)
    for name in "a", "b":
        own = [number for number in stored if partitions[number] == name]
        assert own == sorted(own)


@on("sqlite", "postgres", "mariadb")
def test_a_refused_row_holds_up_only_its_own_partition(shop, redis_url, monkeypatch):
    monkeypatch.setattr(relay, "_PAGE", 2)
    monkeypatch.setattr(relay, "_PERIOD", 3600)
    tasks, ran = TaskQueue("jobs", ordered=True, concurrency=1), []
    other = tasks.task(name="other")(lambda: None)
    note = tasks.task(name="note")(lambda number: ran.append(number))
    other.using(id="taken").enqueue()
    shop.leave(
        note.using(id="taken", partition="a").prepare(1),
        *(note.using(partition=name).prepare(at) for at, name in enumerate("abab", 2)),
    )
    shop.commit(note.using(partition="a").prepare(6), note.prepare(7))

    gauges = shop.relay().gauges(["jobs"])
    drain()

    assert sorted(ran) == [3, 5, 7]
    assert ["another task has that id" in (row.error or "") for row in shop.rows()] == [1, 0, 0, 0]
    assert gauges[Series(catalogue.OUTBOX_REFUSED, "jobs")] == 1

    shop.relay()
    drain()
    assert ran[3:] == [1, 2, 4, 6]


@on("sqlite", "postgres", "mariadb")
@pytest.mark.parametrize("fault", ["down", "wrong type"])
def test_a_queue_that_takes_nothing_holds_up_no_other(shop, queue, client, monkeypatch, fault):
    monkeypatch.setattr(relay, "_PAGE", 2)
    client.set("broken", 1)
    url = f"redis://:secret@127.0.0.1:{free_port()}" if fault == "down" else None
    broken = Queue("broken", int, url=url)
    shop.leave(*(each.prepare(number) for number in range(4) for each in (broken, queue)))

    shop.relay()

    assert shop.stored() == [0, 1, 2, 3]
    assert [row.queue for row in shop.rows()] == ["broken"] * 4
    assert ("wrong type" in (shop.rows()[0].error or "")) == (fault == "wrong type")
    assert "secret" not in str(shop.rows())


def test_a_full_server_is_named_and_loses_nothing(shop, start_redis):
    server = start_redis("--maxmemory", 1)
    queue = Queue("jobs", int, url=server.url)

    shop.commit(queue.prepare(1))
    assert "out of memory" in shop.rows()[0].error

    server.client().config_set("maxmemory", 0)
    shop.relay()
    assert (queue.length(), shop.rows()) == (1, [])


def test_a_row_too_large_for_the_server_harms_no_other(shop, start_redis):
    queue = Queue("jobs", str, url=start_redis("--proto-max-bulk-len", "1mb").url)
    shop.leave(queue.prepare("a"), queue.prepare("b" * 2**21), queue.prepare("c"))

    shop.relay()

    assert queue.length() == 2
    assert ["invalid bulk length" in row.error for row in shop.rows()] == [True]


@pytest.mark.parametrize("body", [b"", b"\xc1", b"\x93\x02\x00\x90", b"\x93\x01\x00\x90"])
def test_a_row_that_cannot_be_read_stays_and_is_shown(shop, queue, body):
    shop.leave(*(queue.prepare(at, partition=name) for at, name in enumerate("aab")))
    shop.change(body=body)

    shop.relay()

    assert shop.stored() == [2]
    assert [row.error for row in shop.rows()] == [
        "the row is damaged, or a newer release wrote it",
        None,
    ]


def test_a_row_for_an_unknown_server_is_sent_to_no_other(shop, redis_url):
    with patch.dict("workers.declarations.registry._queues"):
        shop.leave(Queue("jobs", int, url=redis_url).prepare(1))

    shop.relay()

    assert shop.stored() == []
    assert "import the module that declares the queue" in shop.rows()[0].error
