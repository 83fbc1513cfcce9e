from contextlib import ExitStack

import pytest

from workers import Worker
from workers.jobs import JobManager


@pytest.fixture
def manage(redis_url):
    """Declare a manager of dict specs, which must never need its poll interval."""

    def declare(backend=None, **options):
        defaults = {"name": "builds", "check_interval": "50ms", "poll_interval": "5m"}
        return JobManager(dict, backend, **defaults | options)

    return declare


@pytest.fixture
def run(redis_url):
    """Run a manager's consumers in this process until the test ends."""
    with ExitStack() as stack:

        def start(manager):
            for queue in manager.queues:
                stack.enter_context(Worker(queue))
            return manager

        yield start
