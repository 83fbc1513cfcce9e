"""WORKQUEUE_REDIS_MIN_REPLICAS: an enqueue returns only once Redis's replicas have it."""

import asyncio
import json
import uuid

import pytest
from pydantic import BaseModel

from tests.support import wait_until
from tests.support.topologies import start_replica
from tests.workers.redis.pools import outcomes
from workers import Join, NotReplicatedError, Queue, RedisFullError, TaskQueue, enqueue_all
from workers.jobs import JobManager
from workers.redis.locate import redirected


class Spec(BaseModel):
    size: int = 1


WAYS = {
    "plain": lambda queue: queue.enqueue(1),
    "delayed": lambda queue: queue.enqueue(1, delay="1h"),
    "awaited": lambda queue: asyncio.run(queue.aenqueue(1)),
    "many": lambda queue: queue.enqueue_many([1, 2]),
    "all": lambda queue: enqueue_all([queue.prepare(1, partition="a")]),
    "task": lambda _: TaskQueue(uuid.uuid4().hex).task(name="nothing")(lambda: None).enqueue(),
    "join": lambda queue: Join([queue.prepare(1)], then=queue.prepare(2)).enqueue(),
    "job": lambda _: JobManager(Spec).submit(Spec()),
}


@pytest.fixture
def queue(server, monkeypatch):
    monkeypatch.setenv("WORKQUEUE_REDIS_URL", server.url)
    monkeypatch.setenv("WORKQUEUE_REDIS_MIN_REPLICAS", "1")
    monkeypatch.setenv("WORKQUEUE_REDIS_REPLICATION_TIMEOUT", "50ms")
    return Queue("q", int)


@pytest.mark.parametrize("way", WAYS)
def test_an_enqueue_that_no_replica_confirms_raises(queue, way):
    for _ in ("before its script is loaded", "after"):
        with pytest.raises(NotReplicatedError, match=r"0 of the 1 that \w+MIN_REPLICAS") as caught:
            WAYS[way](queue)

        assert caught.value.__notes__


def test_an_enqueue_of_any_kind_returns_once_the_replica_has_it(
    start_redis, server, queue, monkeypatch
):
    monkeypatch.setenv("WORKQUEUE_REDIS_REPLICATION_TIMEOUT", "20s")
    standby = start_replica(start_redis, server).client()

    for way in WAYS.values():
        way(queue)
        keys = {key for key in server.client().scan_iter() if not key.endswith(b":replicated")}
        assert keys <= set(standby.keys())
        assert standby.xlen("q") == server.client().xlen("q")
    ids = outcomes(map(queue.aenqueue, range(100)))
    assert set(ids) <= {entry.decode() for entry, _ in standby.xrange("q")}


def test_an_awaited_enqueue_on_an_open_connection_is_confirmed_too(start_redis, server, queue):
    standby = start_replica(start_redis, server)

    def is_confirmed():
        return isinstance(outcomes([queue.aenqueue(1)])[0], str)

    wait_until(is_confirmed)

    with standby.frozen(), pytest.raises(NotReplicatedError):
        asyncio.run(queue.aenqueue(2))


def test_a_duplicate_of_an_unconfirmed_message_is_not_confirmed_either(start_redis, server, queue):
    standby = start_replica(start_redis, server)

    with standby.frozen():
        for _ in range(2):
            with pytest.raises(NotReplicatedError):
                queue.enqueue(1, dedup="k", dedup_for="1h")

    assert server.client().xlen("q") == 1


def test_a_refused_enqueue_keeps_its_own_error(server, queue):
    server.client().config_set("maxmemory", 1)

    with pytest.raises(RedisFullError):
        queue.enqueue(1)


def test_a_user_that_may_not_wait_is_told_so(fleet, server, queue):
    server.client().execute_command("ACL", "SETUSER", "default", "-wait")

    with pytest.raises(NotReplicatedError, match=r"needs WAIT.*ACL"):
        queue.enqueue(1)
    assert "+wait" in fleet.run("doctor", redis_url=server.url).stdout


def test_doctor_counts_the_replicas(fleet, server, queue):
    ended = fleet.run("doctor", "--json", redis_url=server.url)

    (fault,) = (each for each in json.loads(ended.stdout)["checks"] if each["level"] == "error")
    assert (ended.returncode, fault["check"]) == (1, "replication")


def test_the_server_of_an_apps_tests_needs_no_replica(server, queue):
    with redirected(server.url):
        queue.enqueue(1)

    assert server.client().xlen("q") == 1
