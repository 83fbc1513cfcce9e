"""Everyone leaves a primary that has been replaced, whether or not it says so."""

import asyncio
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import pytest

from tests.faults.scenes import consume, messages
from tests.support import free_port, stays, wait_until
from tests.support.proxy import Proxy
from tests.support.servers import connect
from tests.support.topologies import catch_up, start_replica
from tests.workers.redis.front import Front
from workers import Queue, RedisUnavailableError, TaskQueue, Worker
from workers.redis import discovery


def clients_of(server):
    return {each["name"] for each in server.client().client_list() if each["name"][:2] == "wq"}


def numbers_on(server):
    return [int(fields[b"data"]) for _, fields in server.client().xrange("q")]


@pytest.fixture
def front(server):
    with closing(Front(server.port)) as front:
        yield front


def name_another(sentinel, master):
    """Unlike a failover, this never demotes the old master, so only Sentinel can tell."""
    with connect(f"redis://{sentinel.node}") as client:
        steps = client.pipeline(transaction=False).execute_command("SENTINEL", "REMOVE", "main")
        steps.execute_command("SENTINEL", "MONITOR", "main", "127.0.0.1", master.port, 1).execute()


def knows_a_replica(admin):
    return any(
        b"ok" in replica for replica in admin.execute_command("SENTINEL", "REPLICAS", "main")
    )


def test_producers_follow_a_manual_failover_before_the_old_master_is_demoted(
    start_redis, server, sentinels
):
    standby = start_replica(start_redis, server)
    sentinel = sentinels.start(server)
    url = f"redis+sentinel://{sentinel.node}/main"
    admin, threads = connect(f"redis://{sentinel.node}"), set(threading.enumerate())
    # Two addresses, so that each kind of call has to find out for itself.
    queue, awaited = Queue("q", int, url=url), Queue("q", int, url=f"{url}/0")
    queue.enqueue(1)
    wait_until(lambda: queue.enqueue(1) and knows_a_replica(admin))
    assert set(threading.enumerate()) <= threads
    asyncio.run(awaited.aenqueue(1))

    admin.execute_command("SENTINEL", "FAILOVER", "main")
    sentinel.wait_for_log("+promoted-slave")
    stays(lambda: server.client().role()[0] == b"master", discovery._TRUSTED_FOR)
    queue.enqueue(2)
    asyncio.run(awaited.aenqueue(3))

    assert numbers_on(standby)[-2:] == [2, 3]
    assert set(numbers_on(server)) == {1}


def test_workers_and_the_sidecar_follow_sentinel(fleet, start_redis, server, sentinels):
    standby = start_replica(start_redis, server)
    sentinel = sentinels.start(server)
    url = f"redis+sentinel://{sentinel.node}/main"
    consume(fleet, options="concurrency=2, visibility_timeout=3")
    Queue("q", str, url=server.url).enqueue("held")
    replica = fleet.start(redis_url=url)
    fleet.wait_for("start")
    (worker,) = replica.workers()
    silent = psutil.Process(worker)
    silent.suspend()  # so that the sidecar renews for it
    wait_until(lambda: "wq-sidecar" in clients_of(server))
    catch_up(server)

    standby.client().replicaof("no", "one")
    name_another(sentinel, standby)

    wait_until(lambda: "wq-sidecar" in clients_of(standby))
    silent.resume()
    Queue("q", str, url=standby.url).enqueue("after")
    fleet.wait_for("done", message="after")
    fleet.release()
    wait_until(lambda: standby.client().xlen("q") == 0)
    assert messages(fleet.records("start")) == ["after", "held"]


def test_a_wait_for_a_result_follows_sentinel(start_redis, server, sentinels):
    standby = start_replica(start_redis, server)
    sentinel = sentinels.start(server)
    tasks = TaskQueue("q", url=f"redis+sentinel://{sentinel.node}/main")

    @tasks.task(keep_result="1m")
    def answer() -> int:
        return 42

    handle = answer.enqueue()
    with ThreadPoolExecutor() as threads:
        result = threads.submit(handle.result, timeout=20)
        wait_until(lambda: "wq-results" in clients_of(server))
        catch_up(server)
        standby.client().replicaof("no", "one")
        name_another(sentinel, standby)
        wait_until(lambda: "wq-results" in clients_of(standby))

        with Worker(tasks):
            assert result.result() == 42
    assert server.client().xlen("q") == 1


def test_a_master_serves_on_while_its_sentinels_hang(server, sentinels, monkeypatch):
    monkeypatch.setattr(discovery, "_TRUSTED_FOR", 0)
    sentinel = sentinels.start(server)
    with closing(Proxy(sentinel.port)) as hung:
        queue = Queue("q", int, url=hung.url.replace("redis", "redis+sentinel") + "/main")
        queue.enqueue(0)

        with hung.silent():
            for number in range(1, 20):
                queue.enqueue(number)

        assert len(hung.attempts) == 1
    assert numbers_on(server) == list(range(20))


def test_the_next_sentinel_is_asked_when_one_has_died(start_redis, server, sentinels, monkeypatch):
    monkeypatch.setattr(discovery, "_TRUSTED_FOR", 0)
    new = start_redis()
    first, second = sentinels.start(server), sentinels.start(new)
    queue = Queue("q", int, url=f"redis+sentinel://{first.node},{second.node}/main")
    queue.enqueue(1)
    first.signal(signal.SIGKILL)
    first.wait()

    queue.enqueue(2)

    assert (numbers_on(server), numbers_on(new)) == ([1], [2])


def demote(server, _):
    server.client().replicaof("127.0.0.1", free_port())


def cut_off(server, _):
    server.client().config_set("replica-serve-stale-data", "no")
    demote(server, _)


def load(server, new):
    new.client().config_set("repl-diskless-sync-delay", 0)
    new.client().mset({f"filler-{number}": os.urandom(2000) for number in range(300)})
    with server.client() as client:
        client.config_set("key-load-delay", 50_000)
        client.config_set("loading-process-events-interval-bytes", 1024)
        client.replicaof("127.0.0.1", new.port)
        wait_until(lambda: client.info("persistence")["loading"])


def desert(server, _):
    server.client().config_set("min-replicas-to-write", 1)


@pytest.mark.parametrize("depose", [demote, cut_off, load, desert])
def test_what_an_old_primary_refuses_goes_once_to_the_new(start_redis, server, front, depose):
    if depose in (load, desert) and server.client().info()["redis_version"].startswith("6."):
        pytest.skip("needs Redis 7")
    new = start_redis()
    ways = [
        lambda queue: queue.enqueue(1),
        lambda queue: asyncio.run(queue.aenqueue(2)),
        lambda queue: queue.enqueue_many([3, 4]),
        lambda queue: queue.enqueue(5, expires="1h"),
    ]
    # An address for each, and so a connection for each.
    queues = [Queue("q", int, url=f"{front.url}?timeout={at}") for at in range(len(ways))]
    for way, queue in zip(ways, queues, strict=True):
        way(queue)
    front.switch_to(new)
    depose(server, new)

    for way, queue in zip(ways, queues, strict=True):
        way(queue)

    assert numbers_on(new) == [1, 2, 3, 4, 5]


def test_with_no_new_primary_it_is_an_outage_and_each_call_looks_again(start_redis, server, front):
    queue, new = Queue("q", int, url=front.url), start_redis()
    queue.enqueue(1)
    demote(server, None)

    with pytest.raises(RedisUnavailableError, match="READONLY"):
        queue.enqueue(2)
    assert len(front.attempts) == 2
    front.switch_to(new)
    queue.enqueue(3)

    assert numbers_on(new) == [3]


def test_a_long_message_keeps_its_lease_when_the_old_primary_is_cut_off(
    fleet, start_redis, server, front
):
    standby = start_replica(start_redis, server)
    consume(fleet, options="visibility_timeout=2")
    Queue("q", str, url=server.url).enqueue("held")
    replica = fleet.start(redis_url=front.url)
    fleet.wait_for("start")
    catch_up(server)

    standby.client().replicaof("no", "one")
    front.switch_to(standby)
    cut_off(server, None)

    wait_until(lambda: clients_of(standby), timeout=10)
    fleet.release()
    wait_until(lambda: standby.client().xlen("q") == 0)
    assert [run.lost for run in fleet.records("done")] == [False]
    assert "reconnecting" not in replica.log
