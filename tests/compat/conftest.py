import pytest

pytest.register_assert_rewrite("tests.compat.output")

from tests.compat import releases  # noqa: E402


@pytest.fixture(scope="session")
def latest_release(tmp_path_factory):
    """`fleet.start(env=latest_release)` and `fleet.run(env=latest_release)` run the old code."""
    return releases.export(releases.LATEST_RELEASE, tmp_path_factory.mktemp("release"))
