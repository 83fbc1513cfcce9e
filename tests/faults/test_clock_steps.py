"""Redis's clock jumps, or seems to since Redis was away."""

import signal
import time

import pytest

from tests.faults.scenes import consume, messages, numbered, wait_until_empty
from tests.support import stays, wait_until
from tests.support.clock import SteppedClock
from workers import Queue

HOUR = 3600
LIVE_LEASES = "concurrency=6, visibility_timeout=3, poll_interval='50ms'"


@pytest.fixture
def stepped(tmp_path, start_redis, fleet):
    """The clock of the fleet's server, and the queue on it."""
    clock = SteppedClock(tmp_path)
    with clock.installed():
        server = start_redis()
    fleet.redis_url = server.url
    with server.client() as db:
        before, _ = db.time()
        clock.step(HOUR)
        assert db.time()[0] >= before + HOUR
    yield clock, Queue("q", str, url=server.url)
    server.stop()  # a kill would leave libfaketime's shared memory behind


def assert_each_runs_once(fleet, queue):
    stays(lambda: len(fleet.records("start")) == 6, 2.5)
    fleet.release()
    wait_until_empty(queue)
    assert messages(fleet.records("start")) == numbered(6, "held")


def test_a_replica_that_boots_in_an_outage_takes_no_live_lease(fleet, server, queue, db):
    fleet.settings["renewal_period"] = "1500ms"
    consume(fleet, options=LIVE_LEASES)
    queue.enqueue_many(numbered(6, "held"))
    owner = fleet.start()
    fleet.wait_for("start", 6)

    server.stop()
    newcomer = fleet.start()
    stays(lambda: newcomer.running, 3)
    owner.freeze()  # so that the newcomer is the first to reconnect
    server.start()
    wait_until(lambda: db.hlen("{q}:wq1:workers") == 2 or len(fleet.records("start")) > 6)
    owner.signal_all(signal.SIGCONT)

    assert_each_runs_once(fleet, queue)


def test_a_step_forward_takes_no_live_lease(fleet, stepped):
    clock, queue = stepped
    consume(fleet, options=LIVE_LEASES)
    queue.enqueue_many(numbered(6, "held"))
    fleet.start()
    fleet.wait_for("start", 6)
    fleet.start().wait_for_log("is ready")

    for _ in range(3):  # one step might fall just before a renewal
        clock.step(HOUR)
        stays(lambda: len(fleet.records("start")) == 6, 0.3)

    assert_each_runs_once(fleet, queue)


def test_a_step_forward_does_not_shorten_a_frozen_workers_lease(fleet, stepped):
    clock, queue = stepped
    fleet.settings["renewal_period"] = "100ms"
    consume(fleet, options="visibility_timeout=3, poll_interval='50ms'")
    queue.enqueue("held")
    owner = fleet.start()
    fleet.wait_for("start")
    fleet.start().wait_for_log("is ready")
    queue.enqueue("shows that the heir has polled")
    fleet.wait_for("done")

    owner.freeze()
    frozen_at = time.monotonic()
    clock.step(HOUR)

    (again,) = fleet.wait_for("start", delivery=2)
    assert again.clock - frozen_at > 2.5


def test_a_worker_that_boots_after_a_step_takes_no_lease_early(fleet, stepped):
    clock, queue = stepped
    fleet.settings["renewal_period"] = "200ms"
    consume(fleet, options="visibility_timeout=4, poll_interval='50ms'")
    owner = fleet.start()
    owner.wait_for_log("is ready")
    queue.enqueue("held")
    (first,) = fleet.wait_for("start")

    owner.freeze()
    clock.step(HOUR)
    fleet.start()

    (again,) = fleet.wait_for("start", delivery=2)
    assert again.clock - first.clock > 4


@pytest.mark.parametrize("heir_is_up", [True, False], ids=["by a peer", "by a newcomer"])
def test_a_dead_hosts_lease_is_recovered_after_a_step_back(fleet, stepped, heir_is_up):
    clock, queue = stepped
    consume(fleet, options="visibility_timeout='1500ms', poll_interval='100ms'")
    queue.enqueue("held")
    owner = fleet.start()
    fleet.wait_for("start")
    if heir_is_up:
        fleet.start().wait_for_log("is ready")

    owner.kill()
    clock.step(-HOUR)
    if not heir_is_up:
        fleet.start()

    fleet.wait_for("start", delivery=2)


def test_a_rate_goes_on_after_a_step_back_and_still_limits(fleet, stepped):
    clock, queue = stepped
    consume(fleet, options="rate='2/200ms'")
    queue.enqueue_many(numbered(16))
    fleet.start()
    fleet.wait_for("done", 4)

    clock.step(-HOUR)

    runs = fleet.wait_for("start", 16)
    assert runs[-1].clock - runs[-6].clock >= 0.2


@pytest.mark.parametrize("rule", ["every='100ms'", "cron='* * * * * *'"])
def test_a_frequent_schedule_goes_on_after_a_step_back(fleet, stepped, rule):
    clock, _ = stepped
    consume(fleet, before=f"Queue('q', str).schedule('tick', 'tick', {rule})")
    fleet.start()
    fleet.wait_for("done")

    clock.step(-HOUR)

    # One tick may have been on its way.
    fleet.wait_for("done", len(fleet.records("done")) + 2)


def test_delays_and_retries_keep_their_due_times(fleet, stepped):
    clock, queue = stepped
    consume(fleet, "if message == 'retry' and lease.delivery == 1: lease.retry_after('10m')")
    queue.enqueue("delayed", delay="10m")
    queue.enqueue("retry")
    fleet.start(poll_interval="100ms")
    fleet.wait_for("done")
    queue.enqueue("barrier")
    wait_until(lambda: queue.length() == 1)

    for step in (-HOUR, HOUR):
        clock.step(step)
        stays(lambda: len(fleet.records("start")) == 2, 1.2)
    clock.step(600)

    assert messages(fleet.wait_for("start", 4)) == ["barrier", "delayed", "retry", "retry"]
