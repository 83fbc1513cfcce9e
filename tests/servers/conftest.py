import asyncio

import pytest

from tests.servers.topologies import Cluster, Sentinels
from workers.redis import pool
from workers.redis.address import parse_address


@pytest.fixture
def server(start_redis):
    server = start_redis()
    yield server
    pool.close_idle(parse_address(server.url))


@pytest.fixture
def cluster(start_redis):
    return Cluster(start_redis)


@pytest.fixture
def sentinels(fleet):
    return Sentinels(fleet)


@pytest.fixture
def on_loop():
    """Runs coroutines on one event loop, which stands still between them."""
    with asyncio.Runner() as runner:
        yield runner.run
