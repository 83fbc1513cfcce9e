import asyncio
import signal
from contextlib import closing

import pytest

from tests.support import free_port
from tests.support.proxy import Proxy
from workers import ConfigurationError, Queue, RedisUnavailableError
from workers.redis import discovery
from workers.redis.address import parse_address
from workers.redis.connection import Connection


@pytest.fixture
def master(start_redis):
    return start_redis()


def url_of(*nodes, query=""):
    return f"redis+sentinel://{','.join(nodes)}/main{query}"


def enqueue(url):
    Queue("q", int, url=url).enqueue(1)


def test_a_sentinel_that_lacks_the_service_is_passed_over(sentinels, master):
    stranger, right = sentinels.start(master, service="other"), sentinels.start(master)

    enqueue(url_of(stranger.node, right.node))

    assert master.client().xlen("q") == 1


def test_a_service_is_called_wrong_only_when_every_sentinel_says_so(sentinels, master):
    stranger = sentinels.start(master, service="other")

    with pytest.raises(ConfigurationError, match="no service named 'main'"):
        enqueue(url_of(stranger.node))
    with pytest.raises(RedisUnavailableError, match="no service named 'main'"):
        enqueue(url_of(stranger.node, f"127.0.0.1:{free_port()}"))


def test_a_hung_sentinel_is_tried_once_by_a_process(sentinels, master):
    sentinel = sentinels.start(master)
    with closing(Proxy(sentinel.port)) as hung, hung.silent():
        address = parse_address(url_of(hung.url.removeprefix("redis://"), sentinel.node))
        for _ in range(3):
            with closing(Connection(address, "test")) as connection:
                connection.call(("INCR", "count"))

        assert len(hung.attempts) == 1
    assert master.client().get("count") == b"3"


def test_a_sentinel_that_is_only_slow_is_waited_for(sentinels, master, monkeypatch):
    sentinel = sentinels.start(master)
    tries = discovery.Discovery._tries

    def wake_it_for_the_long_try(self, faults):
        for node, timeout in tries(self, faults):
            if timeout > discovery._FIRST_TRY:
                sentinel.process.send_signal(signal.SIGCONT)
            yield node, timeout

    monkeypatch.setattr(discovery.Discovery, "_tries", wake_it_for_the_long_try)
    sentinel.process.send_signal(signal.SIGSTOP)

    enqueue(url_of(sentinel.node, f"127.0.0.1:{free_port()}"))

    assert master.client().xlen("q") == 1


def test_a_sentinel_that_names_a_replica_is_not_believed(sentinels, master, start_redis):
    demoted = start_redis("--replicaof", "127.0.0.1", master.port, "--replica-read-only", "no")
    stale, right = sentinels.start(demoted), sentinels.start(master)

    enqueue(url_of(stale.node, right.node))

    assert master.client().xlen("q") == 1


def test_sentinels_have_a_user_of_their_own(sentinels, master):
    node = sentinels.start(
        master, "user default off", "user finder on >secret +sentinel|get-master-addr-by-name"
    ).node

    enqueue(url_of(node, query="?sentinel_username=finder&sentinel_password=secret"))

    with pytest.raises(ConfigurationError, match="sentinel_username") as caught:
        enqueue(url_of(node, query="?sentinel_password=secret"))
    assert "secret" not in str(caught.value)
    assert master.client().xlen("q") == 1


def test_an_awaited_enqueue_that_meets_a_replica_asks_sentinel_again(sentinels, master):
    queue = Queue("q", int, url=url_of(sentinels.start(master).node))
    asyncio.run(queue.aenqueue(1))
    master.client().replicaof("127.0.0.1", free_port())

    with pytest.raises(RedisUnavailableError, match="not a master"):
        asyncio.run(queue.aenqueue(2))
