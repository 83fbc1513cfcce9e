"""The owner check of the scripts that take a batch, for any batch and any losses from it."""

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from workers.broker.leases import LeaseStore
from workers.broker.settle.requests import SettleRequest
from workers.core.settlement import ACK
from workers.declarations.options import FleetSettings
from workers.redis import pipelining
from workers.redis.connection import Connection

GROUP, WORKER, SIZE = "workqueue", "wq:test:1", 6
PLACES = st.integers(0, SIZE - 1)
LOSSES = {
    "taken": lambda client, entry: client.xclaim("jobs", GROUP, "other", 0, [entry], justid=True),
    "delivered again": lambda client, entry: client.xclaim("jobs", GROUP, WORKER, 0, [entry]),
    "ended": lambda client, entry: client.xack("jobs", GROUP, entry),
}


@pytest.fixture
def store(admin):
    connection = Connection(admin.address, WORKER)
    yield LeaseStore(connection, "jobs", FleetSettings().for_queue("jobs"), WORKER)
    connection.close()


def refused_by(script, store, entries):
    if script == "renew":
        return store.renew({}, dict.fromkeys(entries, 1))
    if script == "ack":
        return pipelining.run(store.connection, store.settling(entries, [])).refused
    kept = {"task": "t", "keep": 60_000, "result": b"1"}
    results = store.settle([SettleRequest(each, 1, ACK, **kept) for each in entries])
    return {entry for entry, result in zip(entries, results, strict=True) if result == b"refused"}


@pytest.mark.parametrize("script", ["ack", "settle", "renew"])
@settings(max_examples=50, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    batch=st.lists(PLACES, min_size=1, unique=True),
    losses=st.dictionaries(PLACES, st.sampled_from(sorted(LOSSES)), max_size=3),
)
@example(batch=[0, 1, 2], losses={1: "taken"})
@example(batch=[0, 1, 2], losses={1: "delivered again"})
@example(batch=[3, 4, 5], losses={5: "ended"})
def test_just_the_lost_leases_are_refused(client, store, script, batch, losses):
    client.flushdb()
    entries = [client.xadd("jobs", {"data": place}) for place in range(SIZE)]
    store.create_group()
    client.xreadgroup(GROUP, WORKER, {"jobs": ">"})
    for place, loss in losses.items():
        LOSSES[loss](client, entries[place])
    lost = {entries[place] for place in batch if place in losses}
    owned = {entries[place] for place in batch} - lost

    assert refused_by(script, store, [entries[place] for place in batch]) == lost

    deleted = set(entries) - {entry for entry, _ in client.xrange("jobs")}
    with_results = {key.rpartition(b":")[2] for key in client.keys("*:result:*")}
    assert deleted == (set() if script == "renew" else owned)
    assert with_results == (owned if script == "settle" else set())
