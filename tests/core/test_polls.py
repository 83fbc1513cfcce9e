"""What one poll takes of the entries that wait to run again."""

from contextlib import closing

import pytest

from tests.support import wait_until
from workers import Queue
from workers.core import settlement
from workers.core.settings import FleetSettings, QueueOverrides
from workers.store.address import parse_address
from workers.store.connection import Connection
from workers.store.leases import LeaseStore
from workers.store.pipelining import run
from workers.store.settling import SettleRequest

WAYS_BACK = {"retry": settlement.retry(0), "release": settlement.RELEASE}


@pytest.fixture
def store(redis_url, client):
    options = FleetSettings().for_queue("q", QueueOverrides())
    with closing(Connection(parse_address(redis_url), "test")) as connection:
        store = LeaseStore(connection, "q", options, "wq:test")
        store.create_group()
        yield store


def poll(store):
    """The entry and the delivery count of each claim."""
    terms = {"holding": 1, "retries_first": True, "peeks": False, "also_running": []}
    found = run(store.connection, store.polling({"visibility": 1000}, want=100, **terms))
    return [(entry, count) for entry, _, count, *_ in found.claimed]


def come_back(store, client, payloads, how):
    Queue("q", bytes).enqueue_many(payloads)
    entries = [entry for entry, _ in client.xreadgroup("workqueue", "wq:test", {"q": ">"})[0][1]]
    store.settle([SettleRequest(entry, 1, how) for entry in entries])
    due = max((at for _, at in client.zrange("{q}:wq1:retries", 0, -1, withscores=True)), default=0)
    wait_until(lambda: (now := client.time())[0] * 1000 + now[1] // 1000 >= due)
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
