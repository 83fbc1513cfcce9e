"""No message is put on a server that may evict it, unless a setting allows that."""

import asyncio

import pytest

from tests.faults.scenes import consume
from tests.support import stays, wait_until
from workers import ConfigurationError, Queue, Worker
from workers.broker.server import eviction

FIX = "set maxmemory-policy to noeviction, or WORKQUEUE_REDIS_ALLOW_EVICTION=true"


def set_policy(server, policy):
    with server.client() as client:
        client.config_set("maxmemory", "1gb")
        client.config_set("maxmemory-policy", policy)


@pytest.fixture
def at_every_call(monkeypatch):
    monkeypatch.setattr(eviction, "_CHECK_PERIOD", 0)


def test_workers_commands_and_doctor_agree_and_the_setting_overrules_them(fleet, server):
    fleet.redis_url = server.url
    consume(fleet)
    set_policy(server, "allkeys-lru")
    commands = {("enqueue", "q", '"m"'): 2, ("--burst",): 2, ("doctor",): 1}

    for arguments, status in commands.items():
        refused = fleet.run(*arguments)
        assert refused.returncode == status
        assert FIX in refused.stdout + refused.stderr
    assert server.client().dbsize() == 0

    for arguments in commands:
        assert fleet.run(*arguments, redis_allow_eviction="true").returncode == 0
    assert len(fleet.records("done")) == 1


def test_a_volatile_policy_draws_no_warning(server, caplog):
    set_policy(server, "volatile-lru")
    queue = Queue("q", int, url=server.url)
    queue.consumer()(lambda _: None)
    queue.enqueue(1)

    with Worker(queue):
        wait_until(lambda: queue.length() == 0)

    assert "evict" not in caplog.text


def test_a_producer_refuses_until_the_policy_is_mended(server):
    queue = Queue("q", int, url=server.url)
    set_policy(server, "allkeys-random")
    assert queue.length() == 0

    for way in queue.enqueue, lambda n: asyncio.run(queue.aenqueue(n)):
        with pytest.raises(ConfigurationError, match=FIX):
            way(1)
    set_policy(server, "noeviction")
    queue.enqueue_many([2, 3])

    assert queue.length() == 2


def test_a_producer_seldom_asks_for_the_policy(server):
    queue = Queue("q", int, url=server.url)

    for number in range(5):
        queue.enqueue(number)

    assert server.client().info("commandstats")["cmdstat_info"]["calls"] == 1


def test_after_a_change_producers_stop_and_workers_say_so_and_drain(server, at_every_call, caplog):
    queue = Queue("q", int, url=server.url)
    queue.consumer(visibility_timeout="400ms")(lambda _: None)
    queue.enqueue(1)

    with Worker(queue):
        set_policy(server, "allkeys-lfu")
        with pytest.raises(ConfigurationError, match=FIX):
            queue.enqueue(2)
        wait_until(lambda: FIX in caplog.text)
        server.client().xadd("q", {"data": 3})
        wait_until(lambda: queue.length() == 0)
        stays(lambda: caplog.text.count(FIX) == 1, 0.3)
