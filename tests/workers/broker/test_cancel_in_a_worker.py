"""A cancel that meets a message which a worker has claimed."""

import threading
import time

import pytest

from tests.support import wait_until
from workers import Queue, Worker
from workers.engine.source import pacer


def is_claimed(client, message_id):
    return bool(client.xpending_range("q", "workqueue", message_id, message_id, 1))


@pytest.mark.parametrize("dedup_for", [None, "1h"])
def test_the_dedup_key_of_a_cancelled_run_is_free_at_once(redis_url, dedup_for):
    queue, started, may_end = Queue("q", str), [], threading.Event()
    queue.consumer(concurrency=2)(lambda name: started.append(name) or may_end.wait(30))
    with Worker(queue):
        first = queue.enqueue("first", dedup="row", dedup_for=dedup_for)
        wait_until(lambda: started)
        assert queue.cancel(first, running=True)

        second = queue.enqueue("second", dedup="row", dedup_for=dedup_for)

        wait_until(lambda: started == ["first", "second"])
        assert queue.enqueue("third", dedup="row") == second != first
        may_end.set()


@pytest.mark.parametrize("is_async", [False, True])
def test_it_does_not_start_after_waiting_for_its_moment_under_a_rate(client, monkeypatch, is_async):
    """Its moment lies further ahead than usual, so that a busy machine still cancels in time."""
    monkeypatch.setattr(pacer, "_POLL_DELAY", 1)
    monkeypatch.setattr(pacer, "LONGEST_LEAD", 0.24)
    queue, starts, cancels = Queue("q", int), {}, {}

    async def note(number):
        starts[number] = time.monotonic()

    def note_sync(number):
        starts[number] = time.monotonic()

    queue.consumer(rate="1/300ms")(note if is_async else note_sync)
    with Worker(queue):
        for number in range(8):
            message_id = queue.enqueue(number)
            wait_until(lambda: is_claimed(client, message_id) or not queue.length())  # noqa: B023
            if queue.cancel(message_id, running=True):
                cancels[number] = time.monotonic()
            wait_until(lambda: not queue.length())

    assert cancels
    assert not [number for number, at in cancels.items() if starts.get(number, 0) > at]


def test_it_does_not_start_after_waiting_for_a_gate(client):
    queue, started, may_open = Queue("q", str), [], threading.Event()

    def ready():
        return not client.xpending("q", "workqueue")["pending"] or may_open.wait(30)

    queue.consumer(ready=ready)(started.append)
    with Worker(queue):
        cancelled = queue.enqueue("cancelled")
        wait_until(lambda: is_claimed(client, cancelled))
        assert queue.cancel(cancelled, running=True)
        may_open.set()
        queue.enqueue("next")
        wait_until(lambda: not queue.length())

    assert started == ["next"]
