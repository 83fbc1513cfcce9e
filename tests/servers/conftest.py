import pytest

from tests.servers.topologies import Cluster, Sentinels


@pytest.fixture
def cluster(start_redis):
    return Cluster(start_redis)


@pytest.fixture
def sentinels(fleet):
    return Sentinels(fleet)
