"""What single polls claim, at the edges of what one may do."""

from contextlib import closing

import pytest

from tests.support import wait_until
from workers import Queue, enqueue_all
from workers.broker.inspect.admin import Admin
from workers.broker.leases import LeaseStore
from workers.broker.settle.requests import SettleRequest
from workers.core import settlement
from workers.declarations.options import FleetSettings, QueueOverrides
from workers.features.partitions.admin import flatten
from workers.redis.address import parse_address
from workers.redis.connection import Connection
from workers.redis.pipelining import run

WAYS_BACK = {"retry": settlement.retry(0), "release": settlement.RELEASE}


@pytest.fixture
def store(redis_url, client):
    options = FleetSettings().for_queue("q", QueueOverrides(partition_max_running=1))
    with closing(Connection(parse_address(redis_url), "test")) as connection:
        store = LeaseStore(connection, "q", options, "wq:test")
        store.create_group()
        yield store


def poll(store, retries_first=True):
    """The entry and the delivery count of each claim."""
    terms = {"holding": 1, "retries_first": retries_first, "peeks": False, "also_running": []}
    found = run(store.connection, store.polling({"visibility": 1000}, want=200, **terms))
    return [(entry, count) for entry, _, count, *_ in found.claimed]


def wait_for_retries(client):
    due = max((at for _, at in client.zrange("{q}:wq1:retries", 0, -1, withscores=True)), default=0)
    wait_until(lambda: (now := client.time())[0] * 1000 + now[1] // 1000 >= due)


def come_back(store, client, payloads, how):
    Queue("q", bytes).enqueue_many(payloads)
    entries = [entry for entry, _ in client.xreadgroup("workqueue", "wq:test", {"q": ">"})[0][1]]
    store.settle([SettleRequest(entry, 1, how) for entry in entries])
    wait_for_retries(client)
    return entries


@pytest.mark.parametrize("way", WAYS_BACK)
def test_large_messages_behind_small_ones_come_back_a_few_at_a_time(store, client, way):
    entries = come_back(store, client, [b"x"] * 8 + [b"x" * 600_000] * 6, WAYS_BACK[way])

    batches = list(iter(lambda: poll(store), []))

    assert list(map(len, batches)) == [10, 2, 2]
    assert sorted(claim for batch in batches for claim in batch) == sorted((e, 2) for e in entries)


@pytest.mark.parametrize("way", WAYS_BACK)
def test_an_entry_that_was_deleted_is_forgotten_and_its_neighbours_come_back(store, client, way):
    entries = come_back(store, client, [b"x"] * 8, WAYS_BACK[way])
    client.xdel("q", entries.pop(4))

    assert poll(store) == [(entry, 2) for entry in entries]
    assert client.xpending("q", "workqueue")["pending"] == len(entries)
    assert not client.exists("{q}:wq1:retries")


@pytest.mark.parametrize("how", [settlement.RELEASE, settlement.INTERRUPT, settlement.GIVE_BACK])
def test_a_suspect_that_goes_back_must_still_run_alone(store, client, how):
    entry = client.xadd("q", {"data": "x"})
    client.hset("{q}:wq1:notes", entry, '{"isolate": {}}')
    client.xreadgroup("workqueue", "wq:test", {"q": ">"})

    store.settle([SettleRequest(entry, 1, how)])

    assert client.xpending("q", "workqueue")["consumers"][0]["name"] == b"wq:suspects"


@pytest.mark.parametrize("others", [398, 399, 400])
def test_a_retry_that_was_held_back_resumes_even_on_a_polls_last_step(store, client, others):
    queue = Queue("q", bytes)

    def enqueue_in_others(**options):
        enqueue_all(queue.prepare(b"", partition=f"p{n}", **options) for n in range(others))

    enqueue_in_others()
    wait_until(lambda: not poll(store))
    queue.enqueue_many([b"retried", b"overtaking"], partition="a")
    [(retried, _)] = poll(store)
    store.settle([SettleRequest(retried, 1, settlement.retry(0))])
    wait_for_retries(client)
    [(overtaking, _)] = poll(store, retries_first=False)
    enqueue_in_others(priority=100)  # each is at its limit, and so costs a step
    store.settle([SettleRequest(overtaking, 1, settlement.ACK)])

    assert poll(store) + poll(store) == [(retried, 2)]


def test_an_entry_too_wide_to_move_is_parked_and_stops_nothing(store, client):
    wide = {"data": "x", "wq1.partition": "a"} | {f"field{number}": "" for number in range(4500)}
    parked = client.xadd("q", wide)
    Queue("q", bytes).enqueue(b"next", partition="a")

    assert len(poll(store) + poll(store)) == 1
    assert client.zrange("{q}:wq1:dead", 0, -1) == [parked]


def test_a_partition_whose_key_is_lost_stops_no_other_and_comes_back_by_flatten(store, client):
    queue = Queue("q", bytes)
    queue.enqueue(b"", partition="lost")
    queue.enqueue(b"", partition="other")
    client.set("{q}:wq1:backlog:order:lost", "of the wrong type")
    assert len(poll(store)) == 1

    client.delete("{q}:wq1:backlog:order:lost")
    flatten(Admin(store.connection.address, "q", "workqueue"))

    assert len(poll(store)) == 1
