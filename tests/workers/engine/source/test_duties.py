"""One worker is woken for all, and no wake-up is lost with it."""

import json
import signal
import threading
import time

import pytest

from tests.support.waiting import stays, wait_until
from workers import Queue
from workers.broker.leases import LeaseStore

PREFIX = "{jobs}:wq1:"
# The options of the consumer and of each enqueue, and the most commands for a message.
PATHS = {
    "plain": ({}, {}, 14),
    "max_running": ({"max_running": 100}, {}, 50),
    "rate": ({"rate": "1000/s"}, {}, 50),
    "gate": ({"ready": lambda: True}, {}, 50),
    "delay": ({}, {"delay": 0.01}, 75),  # each is the next due, and so also wakes a worker
    "priority": ({}, {"priority": 5}, 50),
    "ordered": ({"ordered": True}, {"partition": "a"}, 60),
}


def all_wait(client, workers, messages=0):
    """It asks only INFO, which is then left out of the count."""

    def are_all_blocked():
        info = client.info("all")
        acks = info.get("cmdstat_xack", {"calls": 0})["calls"]
        return info["blocked_clients"] == workers and acks >= messages

    wait_until(are_all_blocked)


@pytest.mark.parametrize("path", PATHS)
def test_a_message_costs_little_however_many_workers_wait(start_redis, no_polling, work, path):
    consumer, options, most = PATHS[path]
    server, workers, messages = start_redis(), 12, 24
    queue = Queue("jobs", int, url=server.url)
    queue.consumer(concurrency=4, **consumer)(lambda message: None)
    for _ in range(workers):
        work(queue)

    def send(count):
        client.config_resetstat()
        for number in range(count):
            all_wait(client, workers, number)
            queue.enqueue(number, **options)
        all_wait(client, workers, count)

    with server.client() as client:
        send(1)  # it loads the scripts
        send(messages)
        stats = client.info("commandstats")

    calls = sum(each["calls"] for name, each in stats.items() if name != "cmdstat_info")
    assert calls / messages <= most


def test_only_the_keeper_polls_an_unchanged_queue(queue, work, client, monkeypatch):
    monkeypatch.setattr("workers.engine.source.poll_schedule._IDLE_PERIODS", 10_000)
    pollers, polling = [], LeaseStore.polling

    def noting(store, *arguments, **named):
        pollers.append(store)
        return polling(store, *arguments, **named)

    monkeypatch.setattr(LeaseStore, "polling", noting)
    queue.consumer(poll_interval="100ms", visibility_timeout="1h")(lambda message: None)
    queue.enqueue(1, delay="1h")
    for _ in range(6):
        work(queue)

    wait_until(lambda: len(pollers) > 20 and len(set(pollers[-8:])) == 1)


@pytest.mark.parametrize("consumer", [{}, {"max_running": 9}], ids=["reading", "watching"])
@pytest.mark.parametrize("options", [{"priority": -1}, {"delay": 0.05}], ids=["backlog", "delay"])
def test_one_call_reaches_as_many_workers_as_there_is_work_for(
    queue, work, go, no_polling, consumer, options
):
    started = []
    queue.consumer(**consumer)(lambda message: started.append(message) or go.wait() or None)
    for _ in range(5):
        work(queue)

    queue.enqueue_many(range(5), **options)

    wait_until(lambda: len(started) == 5)


def keeper_of(client):
    return wait_until(lambda: client.get(PREFIX + "bell:alarm")).partition(b" ")[2]


@pytest.mark.parametrize("consumer", [{}, {"max_running": 9}], ids=["reading", "watching"])
def test_a_keeper_with_no_free_slot_leaves_the_time_to_another(
    queue, work, go, client, no_polling, consumer
):
    started = []
    queue.consumer(**consumer)(lambda message: started.append(message) or go.wait() or None)
    queue.enqueue(2, delay="2s")
    queue.enqueue(1)
    work(queue)
    wait_until(lambda: started == [1])

    work(queue)

    wait_until(lambda: started == [1, 2])


@pytest.mark.parametrize("options", [{}, {"delay": 0.05}], ids=["new", "delayed"])
def test_a_worker_whose_gate_is_closed_passes_the_call_on(queue, work, no_polling, options):
    handled, closed = [], set()

    def ready(own):
        return own not in closed

    class Own:
        def __enter__(self):
            owners.append(self)
            return self

        def __exit__(self, *_):
            pass

    owners = []
    queue.consumer(ready=ready, lifespan=Own)(handled.append)
    for _ in range(4):
        work(queue)
    for number in range(4):  # after these, only one watches
        queue.enqueue(number)
        wait_until(lambda number=number: number in handled)
    closed.update(owners[1:])

    for number in range(4, 8):
        queue.enqueue(number, **options)
        wait_until(lambda number=number: number in handled)


def test_a_slow_gate_is_not_taken_for_a_closed_one(queue, work, monkeypatch):
    """Or each worker would wake the next while it waits for its answer, without end."""
    handed_over, handled = [], []
    monkeypatch.setattr(LeaseStore, "hand_over", lambda store: handed_over.append(store))
    monkeypatch.setattr("workers.engine.source.poll_schedule._POLL_PERIOD", 3600)
    options = {"concurrency": 2, "poll_interval": "1h", "visibility_timeout": "1h"}
    queue.consumer(ready=lambda: not time.sleep(0.05), **options)(handled.append)
    work(queue)

    for number in range(3):
        queue.enqueue(number)
        wait_until(lambda number=number: number in handled)

    assert not handed_over


def test_the_watch_outlasts_each_worker_that_leaves(queue, work, client, no_polling):
    handled = []
    queue.consumer(max_running=9)(handled.append)
    workers = [work(queue) for _ in range(5)]

    for number, leaving in enumerate(workers[:-1]):
        assert leaving.close()
        all_wait(client, len(workers) - number - 1)
        queue.enqueue(number)
        wait_until(lambda number=number: number in handled)


def test_a_worker_that_was_long_busy_polls_before_it_reads(queue, work, client):
    """The keeper has no free slot either, so nobody else would start the urgent message."""
    started, ends = [], [threading.Event() for _ in range(10)]

    @queue.consumer()
    def handle(message):
        started.append(message)
        ends[message].wait()

    try:
        work(queue)
        work(queue)
        all_wait(client, 2)
        queue.enqueue_many(range(9))
        wait_until(lambda: len(started) == 2)
        queue.enqueue(9, priority=1)
        stays(lambda: len(started) == 2, 1.1)
        ends[0].set()
        ends[1].set()

        wait_until(lambda: len(started) == 4)
        assert 9 in started
    finally:
        for each in ends:
            each.set()


def test_a_worker_that_drains_hands_its_duties_over_at_once(queue, work, go, client, no_polling):
    started = []

    @queue.consumer(concurrency=2)
    def handle(message):
        started.append(message)
        go.wait()

    queue.enqueue(2, delay="2s")
    queue.enqueue(1)
    first = work(queue)
    wait_until(lambda: started == [1])
    work(queue)

    assert not first.await_quiescent(0)

    wait_until(lambda: started == [1, 2])


def test_a_freed_place_wakes_another_worker(queue, work, go, no_polling):
    started = []

    @queue.consumer(max_running=1)
    def handle(message):
        started.append(message)
        go.wait()

    first = work(queue)
    queue.enqueue_many([1, 2])
    wait_until(lambda: started == [1])
    work(queue)
    first.await_quiescent(0)
    stays(lambda: started == [1], 0.1)

    go.set()

    wait_until(lambda: started == [1, 2])


# No worker polls by itself but the keeper, so only a takeover can start the messages.
APP = """
    import workers.engine.source.poll_schedule as schedule
    schedule._IDLE_PERIODS = 10_000

    @Queue("jobs", int).consumer(visibility_timeout="1h", **{consumer})
    def handle(message):
        record("done", number=message)
"""


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
@pytest.mark.parametrize(
    ("consumer", "options"),
    [({}, {"delay": 0.2}), ({}, {"priority": -1}), ({"max_running": 9}, {})],
    ids=["timer", "call", "watch"],
)
def test_nothing_is_lost_with_the_worker_that_was_woken(
    fleet, queue, client, consumer, options, fault
):
    """It is frozen as it waits, so Redis gives it the wake-up. Its supervisor cannot help."""
    fleet.write_app(APP.format(consumer=consumer))
    replicas = {}
    for _ in range(2):
        (replica := fleet.start()).wait_for_log("ready:")
        replicas[replica.workers()[0]] = replica
    wait_until(lambda: client.hlen(PREFIX + "workers") == 2)
    name = sole_watcher(queue, client) if consumer else keeper_of(client)
    worker = json.loads(client.hget(PREFIX + "workers", name))["pid"]
    replicas[worker].freeze()

    queue.enqueue(1, **options)
    if fault == signal.SIGKILL:
        replicas[worker].kill()

    (done,) = fleet.wait_for("done", number=1)
    assert done.pid != worker


def sole_watcher(queue, client):
    """The keeper may watch too, until it has lost the race for a message."""

    def watcher():
        names = [each["name"] for each in client.client_list() if each["cmd"] == "xread"]
        if len(names) == 1 and not queue.length():
            return names[0]
        if not queue.length():
            queue.enqueue(0)
        return None

    return wait_until(watcher)


def test_the_last_worker_takes_the_shared_bells_with_it(queue, work, client):
    queue.consumer(max_running=9)(lambda message: None)
    workers = [work(queue), work(queue)]
    wait_until(lambda: client.exists(PREFIX + "bell:any", PREFIX + "bell:watch") == 2)

    assert all(worker.close() for worker in workers)

    assert client.keys(PREFIX + "bell:*") == []
