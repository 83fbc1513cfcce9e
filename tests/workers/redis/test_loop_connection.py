"""The connection that an event loop has to itself: it follows the pool's, and outlives no loop."""

import asyncio
import gc
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import pytest

from tests.support import stays, wait_until
from tests.support.topologies import start_replica, tell
from tests.workers.redis.front import Front
from tests.workers.redis.pools import connect_the_loop, producers_on, together
from tests.workers.redis.test_failover import demote, name_another, numbers_on
from workers import (
    ConfigurationError,
    NotReplicatedError,
    Queue,
    RedisRefusedError,
    RedisUnavailableError,
)
from workers.broker.keys import keys_of
from workers.redis import credentials, discovery, embedded
from workers.redis.async_calls import BORROWINGS
from workers.redis.connection import Connection
from workers.redis.transport import Transport


@pytest.fixture
def connected(on_loop):
    def connected(url, kind=int):
        on_loop(connect_the_loop(url))
        return Queue("q", kind, url=url)

    return connected


def test_a_loop_that_has_connected_needs_no_thread(server, connected, on_loop, monkeypatch):
    server.client().execute_command("ACL", "SETUSER", "app", "on", ">word", "~*", "+@all")
    queue = connected(f"redis://app:word@localhost:{server.port}/3")
    monkeypatch.delattr(Transport, "send")
    monkeypatch.delattr(ThreadPoolExecutor, "submit")

    for number in range(20):
        on_loop(queue.aenqueue(number))

    producers = [each for each in server.client().client_list() if each["name"] == "wq-producer"]
    assert [(each["user"], each["db"]) for each in producers] == [("app", "3")] * 2


def test_it_connects_by_a_unix_socket(connected, on_loop):
    with embedded.temporary() as url:
        queue = connected(url)
        on_loop(queue.aenqueue(1))

        assert queue.length() == 1


def test_connecting_waits_for_none_of_the_apps_threads(server, on_loop):
    over = threading.Event()

    async def main():
        loop = asyncio.get_running_loop()
        loop.set_default_executor(ThreadPoolExecutor(1))
        busy = loop.run_in_executor(None, over.wait, 20)
        await connect_the_loop(f"redis://localhost:{server.port}")
        assert not busy.done()
        over.set()

    on_loop(main())


def test_loops_that_make_few_calls_share_one_connection(server):
    queue, client = Queue("q", int, url=server.url), server.client()
    before = client.info("stats")["total_connections_received"]

    async def request():
        for number in range(3):
            await queue.aenqueue(number)

    for _ in range(10):
        asyncio.run(request())

    assert client.info("stats")["total_connections_received"] - before == 1


def test_a_server_with_no_room_for_it_is_still_served(server, on_loop):
    queue, client = Queue("q", int, url=server.url), server.client()
    queue.enqueue(0)
    client.config_set("maxclients", len(client.client_list()))

    for number in range(1, 3 * BORROWINGS):
        on_loop(queue.aenqueue(number))

    assert client.xlen("q") == 3 * BORROWINGS
    assert client.info("stats")["rejected_connections"] == 2


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_loops_that_are_closed_without_warning_leave_no_connections(server):
    client = server.client()
    gc.disable()
    try:
        for _ in range(5):
            with closing(asyncio.new_event_loop()) as loop:
                loop.run_until_complete(connect_the_loop(server.url))
        asyncio.run(Queue("q", int, url=server.url).aenqueue(1))

        wait_until(lambda: producers_on(client) == 1)
    finally:
        gc.enable()
    gc.collect()


FORKING = """
import asyncio, gc, os, sys
from workers import Queue

queue = Queue("q", int, url=sys.argv[1])

async def send():
    for number in range(20):
        await queue.aenqueue(number)

async def main():
    await send()
    await asyncio.sleep(0)  # the loop lets go of the sender
    if not os.fork():
        asyncio.run(send())
        gc.collect()
        os._exit(0)
    assert os.wait()[1] == 0
    await send()

asyncio.run(main())
"""


def test_a_forked_child_leaves_its_parents_connection_alone(server, fleet):
    program = fleet.launch([sys.executable, "-Wignore:This process", "-c", FORKING, server.url])

    assert (program.wait(), program.log) == (0, "")
    assert numbers_on(server) == [*range(20)] * 3


def test_it_leaves_a_master_that_sentinel_no_longer_names(
    start_redis, server, sentinels, connected, on_loop
):
    sentinel, new = sentinels.start(server), start_redis()
    queue = connected(f"redis+sentinel://{sentinel.node}/main")

    name_another(sentinel, new)
    stays(lambda: server.client().role()[0] == b"master", discovery._TRUSTED_FOR)
    for number in range(20):
        on_loop(queue.aenqueue(number))

    assert (numbers_on(server), numbers_on(new)) == ([], list(range(20)))


def test_what_an_old_primary_refuses_goes_once_to_the_new(start_redis, server, connected, on_loop):
    with closing(Front(server.port)) as front:
        queue, new = connected(front.url), start_redis()
        front.switch_to(new)
        demote(server, None)

        for number in range(20):
            on_loop(queue.aenqueue(number))

    assert numbers_on(new) == list(range(20))
    assert server.client().info("errorstats")["errorstat_READONLY"]["count"] == 1


def test_it_follows_a_slot_that_has_moved(cluster, connected, on_loop):
    owner, heir, _ = cluster.split("q")
    queue = connected(f"redis+cluster://127.0.0.1:{owner.port}")
    owner.client().flushall()
    for master in sorted(cluster.masters, key=lambda master: master is not heir):
        tell(master, "SETSLOT", keys_of("q").slot, "NODE", tell(heir, "MYID"))
    tell(heir, "BUMPEPOCH")

    on_loop(together(map(queue.aenqueue, range(50))))

    assert numbers_on(heir) == list(range(50))


def test_a_resend_that_fails_takes_no_id_from_the_calls_beside_it(
    server, connected, on_loop, monkeypatch
):
    def fail(*_):
        raise RedisUnavailableError("no way")

    queue = connected(server.url)
    monkeypatch.setattr(Connection, "conclude", fail)

    plain, scripted = on_loop(together([queue.aenqueue(1), queue.aenqueue(2, dedup="a")]))

    assert [entry.decode() for entry, _ in server.client().xrange("q")] == [plain]
    assert isinstance(scripted, RedisUnavailableError)


def test_it_waits_for_replicas(start_redis, server, connected, on_loop, monkeypatch):
    monkeypatch.setenv("WORKQUEUE_REDIS_MIN_REPLICAS", "1")
    monkeypatch.setenv("WORKQUEUE_REDIS_REPLICATION_TIMEOUT", "2s")
    standby = start_replica(start_redis, server)
    queue = connected(server.url)

    on_loop(queue.aenqueue(1))
    assert numbers_on(standby) == [1]
    with standby.frozen(), pytest.raises(NotReplicatedError):
        on_loop(queue.aenqueue(2))
    assert numbers_on(server) == [1, 2]


def test_it_takes_up_new_credentials(server, connected, on_loop, monkeypatch):
    client, vault = server.client(), SimpleNamespace(provider=lambda: ("first", "token"))
    for user in "first", "second":
        client.execute_command("ACL", "SETUSER", user, "on", ">token", "~*", "+@all")
    monkeypatch.setitem(sys.modules, "vault", vault)
    monkeypatch.setattr(credentials, "_REFRESH_PERIOD", 1)
    monkeypatch.setenv("WORKQUEUE_REDIS_CREDENTIALS", "vault:provider")
    queue = connected(server.url)

    def users():
        on_loop(queue.aenqueue(1))
        return [each["user"] for each in client.client_list() if each["name"] == "wq-producer"]

    assert users() == ["first"] * 2
    vault.provider = lambda: ("second", "token")
    wait_until(lambda: users() == ["second"] * 2)


def test_it_stops_when_the_server_begins_to_evict(server, connected, on_loop, monkeypatch):
    queue = connected(server.url)
    server.client().config_set("maxmemory", "1gb")
    server.client().config_set("maxmemory-policy", "allkeys-lru")
    monkeypatch.setattr(type(queue._client.producer._pool()._guard), "is_due", True)

    with pytest.raises(ConfigurationError, match="can drop whole queues"):
        on_loop(queue.aenqueue(1))


def test_a_request_that_is_too_large_to_read_is_refused_and_not_lost(
    server, connected, on_loop, monkeypatch
):
    monkeypatch.setenv("WORKQUEUE_MAX_PAYLOAD_SIZE", "32MiB")
    queue = connected(server.url, bytes)
    server.client().config_set("proto-max-bulk-len", "1mb")

    with pytest.raises(RedisRefusedError, match="Protocol error"):
        on_loop(queue.aenqueue(bytes(20_000_000)))
