"""A handler runs past its `timeout`."""

import os
import signal

import pytest

from tests.faults.scenes import consume, dead_letters, wait_until_empty
from tests.support import is_alive, stays


def test_an_async_handler_is_cancelled_and_its_worker_lives(fleet, server, queue):
    consume(
        fleet,
        "await (wedged() if message == 'stuck' else asyncio.sleep(0))",
        "timeout='500ms', max_attempts=1",
        kind="async def",
        before="""
        async def wedged():
            try:
                await asyncio.Event().wait()
            except asyncio.CancelledError:
                record("cancelled")
                raise
        """,
    )
    queue.enqueue_many(["stuck", "next"])
    replica = fleet.start()

    wait_until_empty(queue)

    (cancelled,), (done,) = fleet.records("cancelled"), fleet.records("done")
    assert (done.message, done.pid) == ("next", cancelled.pid)
    (letter,) = dead_letters(server.url)
    assert (letter.data, letter.failures, letter.crashes) == (b"stuck", 1, 0)
    replica.wait_for_log("in wedged")


@pytest.mark.parametrize("call", ["os.read(os.pipe()[0], 1)", "ctypes.PyDLL(None).sleep(60)"])
def test_a_sync_handler_ends_with_its_worker(fleet, queue, call):
    consume(
        fleet,
        "if lease.delivery == 1: wedged()",
        "timeout='500ms', backoff='50ms', visibility_timeout='10m'",
        before=f"def wedged(): {call}",
    )
    queue.enqueue("stuck")
    replica = fleet.start()

    first, second = fleet.wait_for("start", 2)

    assert not is_alive(first.pid)
    assert second.failures == 1
    wait_until_empty(queue)
    assert "in wedged" in replica.log


def test_neighbours_finish_first_and_only_the_stuck_one_is_charged(fleet, server, queue):
    consume(
        fleet,
        """
        if message == "stuck":
            time.sleep(1.5)
            queue.enqueue_many(["neighbour", "deferred"])
            os.read(os.pipe()[0], 1)
        if message == "deferred" and lease.delivery == 1:
            return Decision.DEFERRED
        if message == "neighbour":
            time.sleep(2)
        """,
        "concurrency=3, timeout=3, max_attempts=1, max_crashes=1",
    )
    queue.enqueue("stuck")
    fleet.start(drain_timeout=3)

    (deferred,) = fleet.wait_for("done", message="deferred")
    wait_until_empty(queue)

    (stuck,), (neighbour,) = (fleet.records("start", message=m) for m in ("stuck", "neighbour"))
    assert fleet.records("done", message="neighbour")[0].pid == neighbour.pid == stuck.pid
    assert (deferred.delivery, deferred.failures) == (2, 0)
    (letter,) = dead_letters(server.url)
    assert (letter.data, letter.failures, letter.crashes) == (b"stuck", 1, 0)


@pytest.mark.parametrize("max_attempts", [1, 2])
def test_a_timeout_counts_though_the_lease_expires_before_its_release(
    fleet, server, queue, max_attempts
):
    options = f"timeout=1, visibility_timeout=1, poll_interval='100ms', {max_attempts=}"
    consume(fleet, "if lease.delivery == 1: hold()", options)
    queue.enqueue("stuck")
    replica = fleet.start()
    fleet.wait_for("start")
    os.kill(replica.sidecar(), signal.SIGSTOP)

    wait_until_empty(queue)

    failures = [run.failures for run in fleet.records("start")]
    letters = [(each.failures, each.crashes, each.error) for each in dead_letters(server.url)]
    error = "TimeoutError: the handler ran past its timeout of 1s"
    assert (failures, letters) == (([0], [(1, 0, error)]) if max_attempts == 1 else ([0, 1], []))


def test_a_drain_waits_for_redis_to_count_a_timeout(fleet, queue, proxy):
    consume(fleet, "if lease.delivery == 1: hold()", "timeout=1, backoff='50ms'")
    queue.enqueue("stuck")
    replica = fleet.start(redis_url=proxy.url)
    fleet.wait_for("start")

    with proxy.refusing():
        replica.signal(signal.SIGTERM)
        replica.wait_for_log("is killed to end a handler")
        stays(lambda: replica.running, 2.5)

    replica.wait()
    fleet.start()
    assert [run.failures for run in fleet.wait_for("start", 2)] == [0, 1]
