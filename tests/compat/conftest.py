import pytest

pytest.register_assert_rewrite("tests.compat.output")

from tests.compat import releases  # noqa: E402


@pytest.fixture(scope="session")
def first_release(tmp_path_factory):
    """`fleet.start(env=first_release)` and `fleet.run(env=first_release)` run the old code."""
    return releases.export(releases.FIRST_RELEASE, tmp_path_factory.mktemp("release"))


@pytest.fixture(scope="session")
def latest_release(tmp_path_factory):
    return releases.export(releases.LATEST_RELEASE, tmp_path_factory.mktemp("release"))
