"""Hosted services, each played by a real server whose INFO a relay changes."""

import json
import re
from contextlib import ExitStack, closing

import pytest

from supervisor.commands import checks
from tests.support.proxy import Proxy
from workers.broker.server.facts import Facts
from workers.broker.server.hosts import Host, host_of
from workers.redis.address import parse_address


@pytest.fixture
def saying(start_redis):
    """Gives the URL of a server whose INFO ends with these lines."""

    def edit(reply, lines):
        found = re.fullmatch(rb"(?s)\$\d+\r\n((?:# .*)?)\r\n", reply)
        if not found:
            return reply
        info = found[1] + "".join(f"{line}\r\n" for line in lines).encode()
        return b"$%d\r\n%s\r\n" % (len(info), info)

    def start(*lines):
        relay = Proxy(start_redis().port, edit_reply=lambda reply: edit(reply, lines))
        return stack.enter_context(closing(relay)).url

    with ExitStack() as stack:
        yield start


def findings(fleet, url):
    done = fleet.run("doctor", "--json", redis_url=url)
    return {each["check"]: each for each in json.loads(done.stdout)["checks"]}


def test_elasticache_is_not_told_to_turn_on_a_file_that_it_lacks(shop, fleet, saying):
    persistence = findings(fleet, saying("os:Amazon ElastiCache"))["persistence"]

    assert "Multi-AZ" in persistence["mend"]
    assert "appendonly" not in persistence["mend"]


def test_active_active_is_told_to_keep_to_one_region(shop, fleet, saying):
    assert "one region" in findings(fleet, saying("crdt_config_version:3"))["regions"]["mend"]


def test_upstash_is_durable_but_limits_a_worker_and_may_evict(fleet, saying):
    fleet.write_app('Queue("jobs", int).consumer(concurrency=1000)(lambda message: None)')
    url = saying(
        "upstash_version:1.19", "maxmemory:999999999", "maxmemory_policy:optimistic-volatile"
    )

    found = findings(fleet, url)

    assert found["persistence"]["level"] == "ok"
    assert found["eviction"]["level"] == found["settings"]["level"] == "error"
    assert "concurrency to 990" in found["settings"]["mend"]


def test_azures_old_tiers_are_not_told_to_upgrade():
    host = host_of(parse_address("rediss://shop.redis.cache.windows.net:6380"), {})
    facts = Facts("Redis", "6.0.14", "volatile-lru", 2**28, 2**20, False, 256, 1, host)

    assert "Azure Managed Redis" in checks.version(facts).mend


@pytest.mark.parametrize(
    ("name", "host"),
    [
        ("clustercfg.shop.a1b2c3.memorydb.eu-west-1.amazonaws.com", Host.MEMORYDB),
        ("master.shop.a1b2c3.euw1.cache.amazonaws.com", Host.ELASTICACHE),
        ("shop.upstash.io", Host.UPSTASH),
        ("shop.westeurope.redis.azure.net", None),
        ("localhost", None),
    ],
)
def test_a_host_is_known_by_its_name(name, host):
    assert host_of(parse_address(f"rediss://{name}:6379"), {}) is host


def test_a_server_whose_scripts_cannot_read_the_time_is_refused(shop, fleet, start_redis):
    url = start_redis("--rename-command", "TIME", "").url

    assert "TIME" in findings(fleet, url)["scripts"]["found"]
    ended = shop.run("--burst", redis_url=url)
    assert ended.returncode == 2
    assert "ElastiCache" in ended.stderr
