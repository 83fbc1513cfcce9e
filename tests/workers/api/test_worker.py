"""One consumer inside any program."""

import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import stays, wait_until
from tests.support.wire import PlainConsumer, pending
from workers import ConfigurationError, Worker
from workers.telemetry import log_writer


def test_with_runs_the_consumer_and_leaves_nothing_behind(queue, client, flavoured):
    seen = []
    queue.consumer(concurrency=3)(flavoured(lambda message: seen.append(message)))
    queue.enqueue(1)
    log_writer.install()  # its thread serves the whole process, and stays
    threads, on_sigterm = set(threading.enumerate()), signal.getsignal(signal.SIGTERM)

    with Worker(queue):
        wait_until(lambda: seen)
        assert signal.getsignal(signal.SIGTERM) is on_sigterm

    queue.enqueue(2)
    wait_until(lambda: set(threading.enumerate()) <= threads)
    assert (seen, queue.length()) == ([1], 1)
    assert client.xinfo_consumers("jobs", "workqueue") == []


def test_await_quiescent_stops_claiming_and_releases_nothing_that_runs(
    queue, work, go, admin, flavoured
):
    seen = []
    queue.consumer(concurrency=2)(flavoured(lambda message: seen.append(message) or go.wait()))
    queue.enqueue(1)
    worker = work(queue)
    wait_until(lambda: seen)

    assert worker.await_quiescent(0.1) is False
    queue.enqueue(2)
    stays(lambda: seen == [1], 0.3)
    wait_until(lambda: admin.stats().running == 1)

    go.set()
    assert worker.await_quiescent(30) is True
    assert (seen, queue.length(), admin.stats().ready) == ([1], 1, 1)


def test_past_its_deadline_close_is_false_and_renewal_goes_on(queue, work, go, client):
    seen = []
    queue.consumer(visibility_timeout=1)(lambda message: seen.append(message) or go.wait())
    queue.enqueue(1)
    worker = work(queue)
    wait_until(lambda: seen)

    assert worker.close(0.1) is False

    plain = PlainConsumer(client, timeout=1)
    stays(lambda: not plain.take(), 2)
    go.set()
    wait_until(lambda: queue.length() == 0)


def test_only_the_first_close_waits(queue, work, go):
    seen = []
    queue.consumer()(lambda message: seen.append(message) or go.wait())
    queue.enqueue(1)
    worker = work(queue)
    wait_until(lambda: seen)
    assert worker.close(0) is False

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(worker.close, 20).result(timeout=10) is False

    go.set()
    wait_until(worker.close)


def test_an_idle_worker_closes_without_waiting_for_its_poll(queue, work, client, flavoured):
    queue.consumer(poll_interval="1h", visibility_timeout="1h")(flavoured(lambda message: None))
    worker = work(queue)
    wait_until(lambda: client.info("clients")["blocked_clients"])

    assert worker.close()

    queue.enqueue(1)
    assert pending(client) == []


def test_a_worker_that_never_started_closes_at_once(queue):
    queue.consumer()(lambda message: None)

    assert Worker(queue).close() is True


def test_a_timeout_on_a_sync_handler_is_refused(queue):
    queue.consumer(timeout=5)(lambda message: None)

    with pytest.raises(ConfigurationError, match="timeout"):
        Worker(queue).start()


def test_a_program_that_forgets_to_close_still_ends(fleet):
    fleet.write_app("""
        queue = Queue("jobs", int)
        queue.consumer(concurrency=2)(lambda message: None)
        Worker(queue).start()
    """)

    assert fleet.launch([sys.executable, "app.py"]).wait() == 0
