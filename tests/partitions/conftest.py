from functools import partial

import pytest

pytest.register_assert_rewrite("tests.compat.output", "tests.partitions.scene")

from tests.features.conftest import no_polling  # noqa: E402, F401
from tests.partitions.scene import Scene  # noqa: E402
from tests.servers.conftest import cluster  # noqa: E402, F401


@pytest.fixture(params=["queue", "task"])
def declare(request, redis_url, client, no_polling):  # noqa: F811
    """`declare(**options)` gives a Scene. No worker polls unasked, so a lost wake-up shows."""
    return partial(Scene, request.param, redis_url, client)


@pytest.fixture
def declare_queue(redis_url, client, no_polling):  # noqa: F811
    """The same, where the kind of queue makes no difference."""
    return partial(Scene, "queue", redis_url, client)
