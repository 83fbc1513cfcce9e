import pytest

from workers.redis import pool
from workers.redis.address import parse_address


@pytest.fixture
def server(start_redis):
    server = start_redis()
    yield server
    pool.close_idle(parse_address(server.url))
