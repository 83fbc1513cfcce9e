"""The pytest plugin, which pytest finds by the package's entry point."""

from collections.abc import Iterator

import pytest

from workers.testing import RecordingLease, Sent, draining, inline, private_server, recorded


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("workqueue").addoption(
        "--workqueue-twice",
        action="store_true",
        help="have drain() deliver every message twice, to find handlers that are not idempotent",
    )


def pytest_configure(config: pytest.Config) -> None:
    patch = pytest.MonkeyPatch()
    patch.setattr(draining, "twice_by_default", config.getoption("workqueue_twice"))
    config.add_cleanup(patch.undo)


@pytest.fixture
def workqueue_server() -> Iterator[str]:
    """The URL of an empty, real Redis that every queue uses for the length of this test."""
    with private_server() as url:
        yield url


@pytest.fixture
def workqueue_lease() -> RecordingLease:
    """A lease to call a handler with, which records how it was settled."""
    return RecordingLease()


@pytest.fixture
def workqueue_recorded() -> Iterator[list[Sent]]:
    """The list of what this test enqueues. Nothing runs, and no Redis is needed."""
    with recorded() as sent:
        yield sent


@pytest.fixture
def workqueue_inline() -> Iterator[None]:
    """Whatever this test enqueues runs at once, with no Redis."""
    with inline():
        yield
