import logging
from contextlib import closing
from unittest.mock import patch

import pytest

from tests.model.clock import FrozenClock
from tests.model.driver import Driver
from tests.support import RedisServer
from workers.declarations import registry


@pytest.fixture(scope="module")
def frozen_redis(tmp_path_factory):
    directory = tmp_path_factory.mktemp("redis")
    clock = FrozenClock(directory)
    with clock.installed():
        server = RedisServer(directory).start()
    try:
        with server.client() as client:  # Valkey 9.1 adds the processor's own count to the clock
            if {tuple(client.time()) for _ in range(20)} != {(clock.now, 0)}:
                pytest.skip("this server's clock does not stand still under libfaketime")
        yield server, clock
    finally:
        server.kill()


@pytest.fixture
def play(frozen_redis):
    """`play(options, actions)` runs a scenario. `actions` may be a function of the model."""
    server, clock = frozen_redis

    def play(options, actions):
        client.flushall()
        clock.rewind()
        with (
            patch.dict(registry._consumers),
            patch.dict(registry._queues),
            closing(Driver(server, client, clock, options)) as driver,
        ):
            for action in actions(driver.model) if callable(actions) else actions:
                driver.do(action)
            driver.wind_down()

    logging.disable()
    with server.client() as client, clock.in_the_engine():
        yield play
    logging.disable(logging.NOTSET)
