import pytest

from tests.workers.features.joins.scenes import Scene


@pytest.fixture
def scene(redis_url, go):
    return Scene(go)
