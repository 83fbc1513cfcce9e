"""A live worker keeps its leases, and a dead host's are taken over."""

import threading
import time

import pytest

from tests.support import stays, wait_until
from tests.support.wire import PlainConsumer, pending
from workers import Decision, Queue

HOLDING_APP = """
    queue = Queue("jobs", int)

    @queue.consumer(concurrency=2)
    {kind} handle(message, lease):
        record("start", message=message, delivery=lease.delivery, failures=lease.failures)
        hold()
"""


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_handler_that_blocks_for_ten_visibility_timeouts_starts_once(fleet, queue, client, kind):
    fleet.write_app(HOLDING_APP.format(kind=kind))
    fleet.settings |= {"visibility_timeout": "600ms", "poll_interval": "50ms"}
    fleet.start()
    fleet.start()
    wait_until(lambda: client.info("clients")["blocked_clients"] == 2)

    queue.enqueue(7)

    fleet.wait_for("start")
    stays(lambda: len(fleet.records("start")) == 1, 6)
    fleet.release()
    wait_until(lambda: queue.length() == 0)
    assert len(fleet.records("start")) == 1


def test_the_heartbeat_itself_keeps_going_when_the_event_loop_is_blocked(queue, work, go, client):
    seen = []

    @queue.consumer(visibility_timeout=1)
    async def handle(message):
        seen.append(message)
        go.wait()

    queue.enqueue(7)
    work(queue)
    wait_until(lambda: seen)

    plain = PlainConsumer(client, timeout=1)
    stays(lambda: not plain.take(), 2)


def test_one_round_trip_renews_every_lease_each_quarter_of_the_timeout(queue, work, go, client):
    leases = []

    @queue.consumer(concurrency=50, visibility_timeout=2)
    def handle(message, lease):
        leases.append(lease)
        return Decision.DEFERRED

    queue.enqueue_many(range(50))
    work(queue)
    wait_until(lambda: len(leases) == 50)

    with client.monitor() as monitor:
        commands = (each for each in monitor.listen() if each["command"].startswith("XCLAIM"))
        renewals = [next(commands) for _ in range(5)]
    for lease in leases:
        lease.ack()

    for renewal in renewals:
        assert {lease.id for lease in leases} <= set(renewal["command"].split())
    assert (renewals[-1]["time"] - renewals[0]["time"]) / 4 == pytest.approx(0.5, abs=0.15)


def test_a_lease_that_drifted_is_lost_and_never_seized_back(queue, work, go, client, caplog):
    leases = {}

    @queue.consumer(concurrency=2, visibility_timeout="1h")
    def handle(message, lease):
        leases[message] = lease
        go.wait()

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WORKQUEUE_RENEWAL_PERIOD", "100ms")
        taken, kept = queue.enqueue_many([1, 2])
        worker = work(queue)
    wait_until(lambda: len(leases) == 2)

    client.xclaim("jobs", "workqueue", "another", 0, [taken], justid=True)

    wait_until(lambda: leases[1].lost)
    assert not leases[2].lost
    go.set()
    assert worker.close()
    assert [(row["message_id"], row["consumer"]) for row in pending(client)] == [
        (taken.encode(), b"another")
    ]
    logged = {vars(record).get("message_id") for record in caplog.records}
    assert (taken in logged, kept in logged) == (True, False)


def test_a_worker_never_starts_an_entry_that_it_is_still_running(queue, work, go, client):
    running, overlaps, starts = threading.Lock(), [], []

    @queue.consumer(concurrency=2, visibility_timeout="400ms", poll_interval="50ms")
    def handle(message, lease):
        overlaps.append(running.locked())
        with running:
            starts.append(lease.delivery)
            go.wait()

    message_id = queue.enqueue(7)
    work(queue)
    wait_until(lambda: starts)

    client.xclaim("jobs", "workqueue", "gone", 0, [message_id], idle=60_000)

    stays(lambda: overlaps == [False], 1.5)
    go.set()
    wait_until(lambda: queue.length() == 0)
    assert not any(overlaps)


def test_the_heartbeat_survives_its_own_errors(start_redis, work, go):
    server, leases = start_redis(), []
    client, queue = server.client(), Queue("jobs", int, url=server.url)
    queue.consumer(visibility_timeout=1)(lambda message, lease: leases.append(lease) or go.wait())
    queue.enqueue(7)
    worker = work(queue)
    (lease,) = wait_until(lambda: leases)

    client.execute_command("ACL", "SETUSER", "default", "-eval", "-evalsha")
    wait_until(lambda: lease.lost, what="unrenewed for a visibility timeout, it may be another's")
    client.execute_command("ACL", "SETUSER", "default", "+@all")
    client.script_flush()
    client.client_kill_filter(_type="normal", skipme=True)

    wait_until(lambda: pending(client)[0]["time_since_delivered"] < 500)
    go.set()
    assert worker.close()
    assert (client.xlen("jobs"), len(leases)) == (0, 1)


def test_handlers_that_keep_redis_busy_do_not_starve_the_heartbeat(queue, work, go, client):
    started, other = [], Queue("other", int)

    @queue.consumer(concurrency=16, visibility_timeout=1)
    def handle(message):
        started.append(message)
        while not go.is_set():
            other.length()

    queue.enqueue_many(range(16))
    work(queue)
    wait_until(lambda: len(started) == 16)

    plain = PlainConsumer(client, timeout=1)
    stays(lambda: not plain.take(), 2)


def test_a_dead_hosts_work_is_claimed_after_its_visibility_timeout(fleet, queue, work, client):
    fleet.write_app(HOLDING_APP.format(kind="def"))
    queue.enqueue(7)
    host = fleet.start(visibility_timeout="1500ms")
    fleet.wait_for("start")
    host.kill()
    last_renewal = time.time() - pending(client)[0]["time_since_delivered"] / 1000
    runs = []

    @queue.consumer(visibility_timeout="1h", poll_interval="50ms")
    def handle(message, lease):
        runs.append((time.time(), lease.delivery, lease.failures))

    work(queue)

    ((started, delivery, failures),) = wait_until(lambda: runs)
    assert (delivery, failures) == (2, 0)
    assert started - last_renewal >= 1.49


def test_a_deploy_that_shortens_the_visibility_timeout_steals_nothing(fleet, queue, work):
    fleet.write_app(HOLDING_APP.format(kind="def"))
    queue.enqueue(7)
    fleet.start(visibility_timeout="1m")
    fleet.wait_for("start")
    stolen = []
    queue.consumer(visibility_timeout="200ms", poll_interval="50ms")(lambda n: stolen.append(n))

    work(queue)

    stays(lambda: not stolen, 1.5)
    fleet.release()
    wait_until(lambda: queue.length() == 0)
    assert (stolen, len(fleet.records("start"))) == ([], 1)
