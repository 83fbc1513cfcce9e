import json
from contextlib import closing
from unittest.mock import patch

import pytest

from supervisor.commands import checks
from tests.support.servers import free_port
from workers import ConfigurationError, Queue
from workers.broker.server import facts as server
from workers.declarations.options import FleetSettings
from workers.redis.address import parse_address
from workers.redis.connection import Connection

HEALTHY = server.Facts("Redis", "7.0.15", "noeviction", 0, 2**20, True, 10_000, 1)
EVICTING = HEALTHY._replace(eviction_policy="allkeys-lfu", max_memory=2**30)


def examine(fleet, url, *arguments, **settings):
    done = fleet.run("doctor", "--json", *arguments, redis_url=url, **settings)
    found = json.loads(done.stdout)["checks"]
    return done.returncode, {each["check"]: each for each in found if each["level"] != "ok"}


def test_a_healthy_server_that_forbids_config_passes(shop, fleet, start_redis):
    redis = start_redis("--appendonly", "yes", "--rename-command", "CONFIG", "")

    assert examine(fleet, redis.url) == (0, {})
    with redis.client() as client:
        assert client.keys() == []


def test_each_fault_comes_with_its_mend(shop, fleet, start_redis):
    redis = start_redis("--maxmemory-policy", "allkeys-lru", "--maxclients", "6")
    with redis.client() as client:
        client.xgroup_create("orders", "legacy", mkstream=True)

    status, faults = examine(fleet, redis.url, "--renewal-period", "15s")

    assert status == 1
    for check, mend in {
        "eviction": "noeviction",
        "persistence": "appendonly",
        "connections": "maxclients",
        "groups": "WORKQUEUE_CONSUMER_GROUP",
        "settings": "renewal_period",
    }.items():
        assert mend in faults[check]["mend"]


def test_a_stored_schedule_that_cannot_fire_is_named(shop, fleet, client, redis_url, wait_until):
    schedules = Queue("orders", dict).schedules
    schedules.set("digest", {"id": 1}, every="1s")
    client.hset("{orders}:wq1:schedule:digest", "rule", "0 8 * * * Mars/Olympus")
    shop.start()
    wait_until(lambda: client.exists("{orders}:wq1:schedules:problems"))

    fault = examine(fleet, redis_url)[1]["schedules"]

    assert fault["level"] == "warning"
    assert fault["found"].startswith("orders has 1 schedule that cannot fire, such as 'digest'")
    assert "schedules list orders" in fault["mend"]


def test_a_server_that_forbids_info_is_not_judged(shop, fleet, start_redis):
    status, faults = examine(fleet, start_redis("--rename-command", "INFO", "").url)

    assert status == 0
    assert {fault["level"] for fault in faults.values()} == {"unknown"}


def test_settings_are_checked_even_when_the_server_is_down(fleet):
    status, faults = examine(fleet, f"redis://127.0.0.1:{free_port()}", renewal_period="1m")

    assert status == 1
    assert {check: fault["level"] for check, fault in faults.items()} == {
        "settings": "error",
        "server": "error",
    }


@pytest.mark.parametrize(
    ("finding", "level"),
    [
        (checks.version(HEALTHY._replace(version="6.0.16")), "error"),
        (checks.version(HEALTHY._replace(version="6.2.0")), "ok"),
        (checks.version(HEALTHY._replace(version="10.0.0")), "ok"),
        (checks.eviction(HEALTHY._replace(eviction_policy="volatile-lru")), "ok"),
        (checks.eviction(HEALTHY._replace(eviction_policy="volatile-lru", max_memory=9)), "ok"),
        (checks.eviction(EVICTING._replace(max_memory=0)), "warning"),
        (checks.eviction(EVICTING, is_allowed=True), "warning"),
        (checks.eviction(EVICTING), "error"),
        (checks.eviction(EVICTING._replace(max_memory=None)), "error"),
        (checks.replication(2, 1), "ok"),
        (checks.replication(1, 2), "error"),
        (checks.memory(HEALTHY._replace(max_memory=2**20)), "warning"),
        (checks.connections(HEALTHY._replace(max_clients=20, clients=7), 6, 1), "ok"),
        (checks.connections(HEALTHY._replace(max_clients=20, clients=13), 6, 2), "warning"),
        (checks.connections(HEALTHY._replace(max_clients=20), 22, 0), "error"),
        (checks.round_trip(0.4, 5), "ok"),
        (checks.round_trip(0.6, 5), "warning"),
        (checks.round_trip(5, 5), "error"),
    ],
)
def test_where_the_lines_are_drawn(finding, level):
    assert finding.level == level
    assert bool(finding.mend) == (level != "ok")


def test_the_defaults_contradict_nothing():
    assert not [
        *checks.fleet_settings(FleetSettings()),
        *checks.queue_settings(FleetSettings().for_queue("")),
    ]


def test_boot_warns_of_eviction_and_refuses_a_server_that_is_too_old(start_redis):
    address = parse_address(start_redis("--maxmemory-policy", "allkeys-lru").url)
    with closing(Connection(address, "test")) as connection:
        (warning,) = server.check_at_boot(connection)
        assert "allkeys-lru" in warning
        with (
            patch.object(server, "OLDEST_VERSION", (99, 0)),
            pytest.raises(ConfigurationError, match=r"(Redis|Valkey) \d+\.\d+.*upgrade to 99.0"),
        ):
            server.check_at_boot(connection)


@pytest.mark.parametrize(("allowed", "warnings"), [(12, 1), (100, 0)])
def test_boot_warns_once_when_connections_are_short(fleet, start_redis, allowed, warnings):
    fleet.write_app("""
        for key in "abc":
            Queue(key, int).consumer()(lambda message: None)
    """)

    ended = fleet.run("--burst", redis_url=start_redis("--maxclients", allowed).url)

    assert ended.returncode == 0
    assert ended.stderr.count("this replica needs 8, or 16 during a deploy") == warnings
