"""A dedup key ends with its handler's run, and not with the next batch of acks."""

import time
from queue import SimpleQueue

from tests.faults.scenes import wait_until_empty
from tests.support.waiting import PATIENCE
from workers import Queue, Worker


def test_an_enqueue_just_after_the_handler_returned_is_kept(redis_url):
    queue, returning = Queue("q", str), SimpleQueue()

    @queue.consumer(concurrency=2)
    def handle(message):
        time.sleep(0.005)  # until the worker is waiting for its next message
        returning.put(message)

    def is_kept(key):
        first = queue.enqueue(key, dedup=key)
        while returning.get(timeout=PATIENCE) != key:
            pass
        time.sleep(0.008)
        second = queue.enqueue("again", dedup=key)
        wait_until_empty(queue)
        return second != first

    with Worker(queue):
        kept = sum(is_kept(f"user:{number}") for number in range(30))

    # A busy machine may hold up any one ack. A batch's wait holds up them all.
    assert kept >= 10
