"""Shutdown interrupts nothing, and at its deadline loses nothing."""

import re
import signal
import time

import psutil
import pytest

from tests.support import is_alive, stays, wait_until
from tests.support.wire import PlainConsumer
from workers import Queue

APP = """
    @contextlib.contextmanager
    def lifespan():
        record("open")
        yield
        record("close")

    def work(message, lease):
        record("start", message=message, delivery=lease.delivery, failures=lease.failures)
        while not lease.stopping:
            time.sleep(0.01)
        record("stopping", queue=lease.queue)
        hold()
        if message < 0:
            raise RuntimeError("cut short")
        record("finish")

    Queue("jobs", int).consumer(lifespan=lifespan)(work)

    @Queue("async", int).consumer(lifespan=lifespan)
    async def wait(message, lease):
        await asyncio.to_thread(work, message, lease)

    @Queue("deferred", int).consumer(lifespan=lifespan)
    def defer(message, lease):
        threading.Thread(target=lambda: work(message, lease) or lease.ack(), daemon=True).start()
        return Decision.DEFERRED
"""
KEYS = ("jobs", "async", "deferred")


@pytest.fixture
def busy_replica(fleet):
    """Starts a replica with work in hand in each of three queues, and one more waiting in each."""

    def start(**settings):
        fleet.write_app(APP)
        for key in KEYS:
            Queue(key, int).enqueue_many([1, 2])
        replica = fleet.start(**settings)
        fleet.wait_for("start", 3)
        return replica

    return start


def assert_an_ordinary_drain(fleet, replica, client):
    assert replica.wait() == 0
    assert replica.processes() == []
    for worker in fleet.records("open"):
        events = [each.event for each in fleet.records(pid=worker.pid)]
        assert events == ["open", "start", "stopping", "finish", "close"]
    for key in KEYS:
        assert [fields[b"data"] for _, fields in client.xrange(key)] == [b"2"]
    assert "Traceback" not in replica.log


@pytest.mark.parametrize("signum", [signal.SIGTERM, signal.SIGINT])
def test_all_queues_stop_at_once_and_finish_their_work(fleet, busy_replica, client, signum):
    replica = busy_replica()

    replica.signal(signum)

    assert {each.queue for each in fleet.wait_for("stopping", 3)} == set(KEYS)
    stays(lambda: replica.running and not fleet.records("close"), 0.3)
    fleet.release()
    assert_an_ordinary_drain(fleet, replica, client)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_sigterm_to_every_process_twice_is_one_ordinary_drain(fleet, busy_replica, client, method):
    replica = busy_replica(start_method=method)

    replica.signal_all(signal.SIGTERM)
    fleet.wait_for("stopping", 3)
    replica.signal_all(signal.SIGTERM)

    stays(lambda: len(replica.workers()) == 3, 0.5)
    fleet.release()
    assert_an_ordinary_drain(fleet, replica, client)


def test_leases_are_renewed_throughout(fleet, busy_replica, client):
    replica = busy_replica(visibility_timeout=1, max_lease_age="1m")
    plain = [PlainConsumer(client, timeout=1, key=key) for key in KEYS]
    for key in KEYS:
        client.xdel(key, client.xrevrange(key)[0][0])

    replica.signal(signal.SIGTERM)

    stays(lambda: not any(consumer.take() for consumer in plain), 2.5)
    fleet.release()
    assert replica.wait() == 0


def test_a_raise_during_shutdown_costs_no_failure_and_no_wait(fleet, queue):
    fleet.write_app(APP)
    fleet.settings["visibility_timeout"] = "1h"
    fleet.release()
    queue.enqueue(-1)
    replica = fleet.start()
    fleet.wait_for("start")

    assert replica.stop() == 0

    fleet.start()
    again = fleet.wait_for("start", 2)[1]
    assert (again.delivery, again.failures) == (2, 0)


def test_one_budget_covers_all_queues_and_what_is_cut_off_is_released(fleet, busy_replica, client):
    replica = busy_replica(drain_timeout="2s", visibility_timeout="1h")
    began = time.monotonic()

    replica.stop()

    assert 2 <= time.monotonic() - began < 2 + 3
    assert replica.processes() == []
    for key in KEYS:
        assert list(PlainConsumer(client, timeout=3600, key=key).take().values()) == [b"1"]


def test_a_second_ctrl_c_does_not_wait_for_the_budget(fleet, busy_replica, admin):
    replica = busy_replica(drain_timeout="1h")
    replica.signal(signal.SIGINT)
    fleet.wait_for("stopping", 3)

    replica.signal(signal.SIGINT)

    replica.wait()
    assert (replica.processes(), admin.stats().ready) == ([], 2)


def test_at_the_deadline_the_worker_is_logged_killed_reaped_and_only_then_released(
    fleet, queue, work
):
    fleet.write_app("""
        @Queue("jobs", int).consumer(max_crashes=1)
        def handle(message):
            child = subprocess.Popen("trap '' TERM; sleep 100", shell=True)
            record("start", child=child.pid)
            child.wait()
    """)
    message_id = queue.enqueue(7)
    replica = fleet.start(drain_timeout="500ms", visibility_timeout="1h")
    (start,) = fleet.wait_for("start")
    found = []

    @queue.consumer(poll_interval="1h", visibility_timeout="1h")
    def peer(message, lease):
        found.append((psutil.pid_exists(start.pid), is_alive(start.child), lease.failures))

    work(queue)

    replica.stop()

    assert wait_until(lambda: found) == [(False, False, 0)]
    assert replica.processes() == []
    line = next(line for line in replica.log.splitlines() if message_id in line)
    assert "jobs" in line
    assert re.search(r"\b[\d.]+m?s\b", line), "the age is missing"


@pytest.mark.parametrize(
    "stuck", ["hold()", "ctypes.PyDLL(None).sleep(100)"], ids=["waiting", "holding the GIL"]
)
def test_a_lifespan_that_will_not_close_cannot_outlast_the_budget(fleet, stuck):
    fleet.write_app(f"""
        import ctypes

        @contextlib.contextmanager
        def lifespan():
            record("open")
            yield
            {stuck}

        Queue("jobs", int).consumer(lifespan=lifespan)(lambda message: None)
    """)
    replica = fleet.start(drain_timeout="500ms")
    fleet.wait_for("open")

    replica.stop(timeout=0.5 + 3)

    assert replica.processes() == []


def test_a_redis_that_hangs_cannot_stall_the_deadline(fleet, start_redis):
    server = start_redis()
    fleet.write_app(APP)
    server.client().xadd("jobs", {"data": 1})
    replica = fleet.start(redis_url=server.url, drain_timeout="500ms")
    fleet.wait_for("start")

    with server.frozen():
        replica.stop(timeout=0.5 + 3)
        assert replica.processes() == []

    assert server.client().xlen("jobs") == 1


def test_an_idle_fleet_stops_without_waiting_for_a_poll_and_leaves_no_name(fleet, client):
    fleet.write_app(APP)
    replica = fleet.start(poll_interval="1h", visibility_timeout="1h", drain_timeout="1h")
    wait_until(lambda: client.info("clients")["blocked_clients"] == 3)

    assert replica.stop(timeout=10) == 0

    assert [client.xinfo_consumers(key, "workqueue") for key in KEYS] == [[], [], []]


def test_sigterm_during_boot_is_an_ordinary_stop(fleet, queue):
    fleet.write_app("""
        @contextlib.contextmanager
        def lifespan():
            record("opening")
            hold()
            yield
            record("close")

        Queue("jobs", int).consumer(lifespan=lifespan)(lambda message: record("start"))
    """)
    queue.enqueue(7)
    replica = fleet.start()
    fleet.wait_for("opening")

    replica.signal_all(signal.SIGTERM)
    fleet.release()

    assert replica.wait() == 0
    assert [each.event for each in fleet.records()] == ["opening", "close"]
