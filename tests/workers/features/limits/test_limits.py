import os
import re
import signal
from itertools import accumulate

import httpx
import pytest

from tests.support import free_port, stays, wait_until
from workers import Decision, Queue, Worker

HOLDING_APP = """
    @Queue("calls", int).consumer(processes=2, concurrency=3, max_running=2, {})
    def call(number):
        record("start", number=number)
        hold()
        time.sleep(0.005)
        record("end", number=number)
"""


def start_two_replicas(fleet):
    replicas = fleet.start(), fleet.start()
    for replica in replicas:
        replica.wait_for_workers(2)
    return replicas


def test_max_running_is_exact_across_replicas_and_applies_before_claiming(fleet, client):
    fleet.write_app(HOLDING_APP.format(""))
    start_two_replicas(fleet)
    Queue("calls", int).enqueue_many(range(60))
    fleet.wait_for("start", 2)
    stays(lambda: client.xpending("calls", "workqueue")["pending"] == 2, 0.5)

    fleet.release()
    fleet.wait_for("end", 60)
    assert max(accumulate(1 if each.event == "start" else -1 for each in fleet.records())) == 2


def test_a_killed_worker_leaks_no_place(fleet):
    fleet.write_app(HOLDING_APP.format("max_crashes=9"))
    fleet.start()
    Queue("calls", int).enqueue_many(range(2))
    for pid in {each.pid for each in fleet.wait_for("start", 2)}:
        os.kill(pid, signal.SIGKILL)
    fleet.release()
    fleet.wait_for("end", 2)

    (fleet.directory / "go.released").unlink()
    Queue("calls", int).enqueue_many([10, 11])
    fleet.wait_for("start", number=10), fleet.wait_for("start", number=11)


def test_a_dead_host_leaks_no_place(fleet):
    fleet.write_app(HOLDING_APP.format("visibility_timeout='1s'"))
    doomed = fleet.start()
    Queue("calls", int).enqueue_many(range(10))
    fleet.wait_for("start", 2)
    doomed.kill()
    fleet.release()
    fleet.start()
    wait_until(lambda: {each.number for each in fleet.records("end")} == set(range(10)))


def test_a_freed_place_is_taken_without_a_poll_even_by_another_worker(redis_url, no_polling):
    queue, leases = Queue("calls", int), []

    @queue.consumer(max_running=1, concurrency=2)
    def call(number, lease):
        leases.append(lease)
        return Decision.DEFERRED

    queue.enqueue_many([1, 2])
    with Worker(queue) as first:
        wait_until(lambda: leases)
        assert not first.await_quiescent(0)
        with Worker(queue):
            stays(lambda: len(leases) == 1, 0.2)
            leases[0].ack()
            wait_until(lambda: len(leases) == 2)
            leases[1].ack()


def test_a_message_that_waits_for_a_retry_holds_no_place(redis_url):
    queue, runs = Queue("calls", int), []

    @queue.consumer(max_running=1)
    def call(number, lease):
        runs.append(number)
        lease.retry_after("1h")

    queue.enqueue_many([1, 2, 3])
    with Worker(queue):
        wait_until(lambda: runs == [1, 2, 3])


def test_rate_holds_in_every_interval_across_replicas(fleet, client):
    fleet.write_app("""
        @Queue("calls", int).consumer(processes=2, concurrency=4, rate="5/500ms")
        def call(number):
            record("start")
    """)
    start_two_replicas(fleet)
    # Redis's own record, since a busy host can hold a handler back for any time.
    with client.monitor() as monitor:
        Queue("calls", int).enqueue_many(range(20))
        starts = []
        while len(starts) < 20:
            command = monitor.next_command()["command"]
            if command.startswith("RPUSH {calls}:wq1:starts"):
                starts += map(float, command.split()[2:])
            elif command.startswith("LREM {calls}:wq1:starts"):
                starts.remove(float(command.split()[-1]))
    assert len(fleet.wait_for("start", 20)) == 20
    assert (
        min(later - earlier for earlier, later in zip(starts, starts[5:], strict=False)) >= 524.99
    )


def test_rate_applies_before_claiming_counts_retries_and_outlives_its_workers(client):
    queue, runs = Queue("calls", int), []

    @queue.consumer(rate="3/h", concurrency=8)
    def call(number, lease):
        runs.append(number)
        if lease.delivery == 1:
            lease.retry_after(0)

    queue.enqueue(1)
    with Worker(queue):
        wait_until(lambda: queue.length() == 0)
        queue.enqueue_many([2, 3, 4])
        wait_until(lambda: len(runs) == 3)
    with Worker(queue):
        stays(lambda: runs == [1, 1, 2], 0.3)
    assert client.xpending("calls", "workqueue")["pending"] == 1


def test_a_place_under_the_rate_is_taken_without_a_poll(redis_url, no_polling):
    queue, runs = Queue("calls", int), []
    queue.consumer(rate="2/100ms")(runs.append)
    queue.enqueue_many(range(6))
    with Worker(queue):
        wait_until(lambda: runs == list(range(6)))


@pytest.mark.parametrize("limit", ["max_running=1", "rate='1/h'"])
def test_a_limit_counts_as_saturation(fleet, limit):
    def saturated():
        page = httpx.get(f"http://{address}/metrics", trust_env=False).text
        return float(re.search(r"(?m)^workqueue_saturated_total\S* (\S+)", page)[1])

    fleet.write_app(f"""
        @Queue("calls", int).consumer(concurrency=4, poll_interval="50ms", {limit})
        def call(number):
            record("start")
            hold()
    """)
    address = f"127.0.0.1:{free_port()}"
    fleet.start(http=address)
    Queue("calls", int).enqueue_many([1, 2])
    fleet.wait_for("start")
    wait_until(lambda: saturated() >= 3)


def test_a_claim_that_never_starts_uses_up_none_of_the_rate(redis_url):
    queue, runs, answers = Queue("calls", int), [], iter([True, False])
    # The gate opens for the claim, and is shut again when the handler is about to start.
    queue.consumer(rate="1/h", poll_interval="20ms", ready=lambda: next(answers, True))(runs.append)
    queue.enqueue_many([1, 2])
    with Worker(queue):
        wait_until(lambda: runs, timeout=10)
        stays(lambda: runs == [1], 0.2)
