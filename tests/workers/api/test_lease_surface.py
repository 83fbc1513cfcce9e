"""What the app can see of a lease in a worker, and how long that lease lives."""

import gc
import weakref
from contextlib import contextmanager

import pytest

from workers import Lease, Queue, current_lease
from workers.testing import drain

DOCUMENTED = {
    *(
        "id",
        "queue",
        "delivery",
        "failures",
        "last_attempt",
        "lost",
        "stopping",
        "resources",
        "task",
    ),
    *("partition", "headers", "cancelled", "join", "step", "astep", "progress"),
    *("ack", "retry", "retry_after", "reject", "bind_liveness", "enqueue_on_ack"),
}


def test_a_hook_and_its_handler_share_one_lease_with_only_the_documented_names(redis_url):
    queue, seen = Queue("q", int), []

    @contextmanager
    def hook(number, lease):
        seen.append(lease)
        yield

    queue.consumer(around=[hook])(lambda number, lease: seen.extend([lease, current_lease()]))
    queue.enqueue(1)
    drain(queue)

    of_hook, of_handler, current = seen
    assert of_hook is of_handler is current and isinstance(current, Lease)
    assert {name for name in dir(current) if not name.startswith("_")} == DOCUMENTED


@pytest.fixture
def no_garbage_collector():
    gc.disable()
    yield
    gc.enable()


def test_a_settled_lease_is_freed_without_the_garbage_collector(redis_url, no_garbage_collector):
    queue, leases = Queue("q", int), []
    queue.consumer()(lambda number, lease: leases.append(weakref.ref(lease)))
    queue.enqueue_many(range(3))
    drain(queue)

    assert [each() for each in leases] == [None] * 3
