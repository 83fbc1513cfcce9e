"""The admission gate, `ready`."""

import contextlib
import threading

from tests.support import stays, wait_until
from tests.support.wire import pending


def test_nothing_is_claimed_while_the_gate_is_closed(queue, work, client, go, flavoured):
    asked, seen = [], []
    gate = flavoured(lambda: asked.append(1) or go.is_set())
    queue.consumer(ready=gate, poll_interval="50ms")(lambda message: seen.append(message))
    queue.enqueue_many(range(3))

    work(queue)

    wait_until(lambda: len(asked) >= 4)
    assert (seen, pending(client)) == ([], [])
    go.set()
    wait_until(lambda: seen == [0, 1, 2])


def test_a_closed_gate_is_asked_at_the_pace_of_the_poll_interval(queue, work):
    asked = []
    queue.consumer(ready=lambda: bool(asked.append(1)), poll_interval="1h")(lambda message: None)
    queue.enqueue(7)

    work(queue)

    wait_until(lambda: asked)
    stays(lambda: len(asked) <= 3, 0.5)


def test_a_gate_that_closes_while_the_worker_waits_stops_the_next_message(
    queue, work, go, admin, flavoured
):
    seen = []
    queue.consumer(ready=lambda: not go.is_set())(flavoured(lambda message: seen.append(message)))
    queue.enqueue(1)
    work(queue)
    wait_until(lambda: queue.length() == 0)

    go.set()
    queue.enqueue(2)

    stays(lambda: seen == [1], 0.5)
    wait_until(lambda: admin.stats().ready == 1)


def test_the_gate_may_look_at_the_resources(queue, work, flavoured):
    seen, has_room = [], threading.Event()

    @queue.consumer(
        lifespan=lambda: contextlib.nullcontext(has_room),
        ready=flavoured(lambda resources: resources.is_set()),
        poll_interval="50ms",
    )
    @flavoured
    def handle(message):
        seen.append(message)

    queue.enqueue(7)
    work(queue)

    stays(lambda: not seen, 0.3)
    has_room.set()
    wait_until(lambda: seen == [7])


def test_a_gate_that_raises_is_logged_and_counts_as_closed(queue, work, go, caplog):
    seen = []

    def gate():
        return go.is_set() or 1 / 0

    queue.consumer(ready=gate, poll_interval="50ms")(lambda message: seen.append(message))
    queue.enqueue(7)

    work(queue)

    wait_until(lambda: "ZeroDivisionError" in caplog.text)
    assert not seen
    go.set()
    wait_until(lambda: seen == [7])


def test_leases_are_renewed_and_settled_behind_a_closed_gate(queue, work, go, client):
    seen = []

    @queue.consumer(ready=lambda: not seen, concurrency=2, visibility_timeout=1)
    def handle(message):
        seen.append(message)
        go.wait()

    queue.enqueue(7)
    work(queue)
    wait_until(lambda: seen)

    stays(lambda: pending(client)[0]["time_since_delivered"] < 1000, 1.5)
    go.set()
    wait_until(lambda: queue.length() == 0)
