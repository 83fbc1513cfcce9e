import pytest

from tests.core.conftest import admin, go, work  # noqa: F401
from tests.joins.scenes import Scene
from tests.tasks.conftest import app, ask, flavoured  # noqa: F401


@pytest.fixture
def scene(redis_url, go):  # noqa: F811
    return Scene(go)
