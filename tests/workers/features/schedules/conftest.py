from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest

from tests.support.wire import GROUP
from workers.broker.keys import keys_of
from workers.features.schedules.firing import Firing
from workers.redis.address import parse_address
from workers.redis.connection import Connection


@pytest.fixture
def firing(redis_url):
    """`firing(name)` is a worker's part in firing the schedules of `jobs`, to be turned by hand."""
    with ExitStack() as stack:

        def firing(name="wq:a:1", tasks=None, watching_for=3600):
            connection = stack.enter_context(closing(Connection(parse_address(redis_url), name)))
            store = SimpleNamespace(connection=connection, keys=keys_of("jobs"), group=GROUP)
            made = Firing(store, name, tasks)
            made.told(None)
            made._watching_since -= watching_for
            return made

        yield firing


@pytest.fixture
def make_due(client):
    """`make_due(*names)` leaves stored schedules of `jobs` as if they had been set years ago."""

    def make_due(*names):
        then = (client.time()[0] - 3 * 366 * 86400) * 1000
        with client.pipeline() as together:
            for name in names:
                together.hset(f"{{jobs}}:wq1:schedule:{name}", mapping={"since": then, "tick": 0})
                together.zadd("{jobs}:wq1:schedules:due", {name: then})
            together.execute()

    return make_due
