"""A handler runs past its `timeout`."""

import json
import os
import signal

import pytest

from tests.faults.scenes import consume, dead_letters, messages, owners, wait_until_empty
from tests.support import is_alive, stays, wait_until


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
@pytest.mark.quick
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
        if message == "deferred":
            threading.Timer(2.5, lambda: record("done", message=message) or lease.ack()).start()
            return Decision.DEFERRED
        if message == "neighbour":
            time.sleep(2)
        """,
        "concurrency=3, timeout=3, max_attempts=1, max_crashes=1",
    )
    queue.enqueue("stuck")
    fleet.start(drain_timeout="100ms")

    (deferred,) = fleet.wait_for("done", message="deferred")
    wait_until_empty(queue)

    (stuck,), (neighbour,) = (fleet.records("start", message=m) for m in ("stuck", "neighbour"))
    assert fleet.records("done", message="neighbour")[0].pid == neighbour.pid == stuck.pid
    assert (deferred.pid, len(fleet.records("start"))) == (stuck.pid, 3)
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


HOLD_THE_GIL = "ctypes.PyDLL(None).sleep(60)"


@pytest.mark.parametrize("is_idle", [True, False], ids=["idle", "at work"])
def test_a_frozen_worker_charges_no_timeout(fleet, server, queue, db, is_idle):
    # Sent to the process, the signal might stop this thread only after it had returned.
    freeze = "signal.pthread_kill(threading.get_ident(), signal.SIGSTOP)"
    body = f"if message == 'm' and lease.delivery == 1 and not released(): {freeze}"
    consume(fleet, body, "timeout='300ms', max_attempts=1, max_crashes=1, visibility_timeout=4")
    queue.enqueue("warm-up")
    fleet.start()
    wait_until_empty(queue)
    if is_idle:
        wait_until(lambda: db.info("clients")["blocked_clients"])
        os.kill(fleet.records("done")[0].pid, signal.SIGSTOP)
        fleet.release()

    queue.enqueue("m")
    fleet.replicas[0].wait_for_log("had stopped it")

    wait_until_empty(queue)
    (done,) = fleet.records("done", message="m")
    assert (done.delivery, done.failures) == (1 if is_idle else 2, 0)


@pytest.mark.parametrize("caught", ["KeyError", "BaseException"], ids=["raises", "returns"])
def test_a_timeout_counts_in_a_handler_that_a_step_ends(fleet, server, queue, caught):
    consume(
        fleet,
        f"""
        with contextlib.suppress({caught}):
            for number in range(1000):
                lease.step(str(number), pause)
        """,
        "timeout='300ms', max_attempts=2, backoff='10ms'",
        before="def pause(): time.sleep(0.02)",
    )
    queue.enqueue("steps")
    fleet.start()

    wait_until(lambda: queue.length() == 0 or len(fleet.records("start")) > 2)

    assert [run.failures for run in fleet.records("start")] == [0, 1]
    (letter,) = dead_letters(server.url)
    assert letter.error.startswith("TimeoutError")


@pytest.mark.parametrize(("kind", "hang"), [("def", "hold()"), ("async def", "await hang()")])
def test_a_timeout_counts_though_a_cut_outlasts_its_lease(fleet, queue, proxy, db, kind, hang):
    consume(
        fleet,
        f"""
        if lease.delivery == 1:
            {hang}
        elif lease.delivery == 2:
            lease.retry_after("1h")
        """,
        "timeout='700ms', visibility_timeout=2, poll_interval='100ms'",
        kind,
        before="async def hang(): await asyncio.Event().wait()",
    )
    queue.enqueue("m")
    fleet.start(redis_url=proxy.url)
    fleet.wait_for("start")

    with proxy.refusing():
        fleet.start()
        wait_until(lambda: owners(db) == [b"wq:waiting"])

    def note():
        return json.loads(next(iter(db.hvals("{q}:wq1:notes")), "{}"))

    wait_until(lambda: note().get("failures") == 1)
    assert owners(db) == [b"wq:waiting"]


def test_a_held_gil_is_charged_though_its_worker_has_an_ack_to_send(fleet, server, queue, proxy):
    consume(
        fleet,
        f"""
        if message == "held stuck":
            time.sleep(0.1)
            {HOLD_THE_GIL}
        """,
        "concurrency=2, timeout=1, max_attempts=1",
    )
    queue.enqueue_many(["held stuck", "held innocent"])
    replica = fleet.start(redis_url=proxy.url)
    fleet.wait_for("start", 2)

    with proxy.refusing():
        fleet.release()
        replica.wait_for_log("has been silent")

    wait_until_empty(queue)
    (letter,) = dead_letters(server.url)
    assert (letter.data, letter.failures, letter.delivery) == (b"held stuck", 1, 1)


def test_a_run_is_not_charged_for_deferred_work_that_holds_the_gil(fleet, server, queue):
    consume(
        fleet,
        f"""
        if message == "deferred" and lease.delivery == 1:
            threading.Thread(target=lambda: hold("freeze") or {HOLD_THE_GIL}).start()
            queue.enqueue("innocent")
            return Decision.DEFERRED
        if lease.delivery == 1:
            open("freeze.released", "w").close()
            hold()
        """,
        "concurrency=2, timeout='300ms', max_attempts=1",
    )
    queue.enqueue("deferred")
    fleet.start()

    wait_until_empty(queue)

    assert messages(fleet.records("done")) == ["deferred", "innocent"]


@pytest.mark.parametrize("reporter", ["sidecar", "sweep"])
def test_a_debounce_successor_replaces_a_run_that_times_out(fleet, queue, reporter):
    consume(
        fleet,
        f"""
        if message == "first":
            queue.enqueue("successor", debounce="key")
            {HOLD_THE_GIL if reporter == "sidecar" else "hold()"}
        """,
        "timeout='500ms', backoff='10ms', visibility_timeout=1, poll_interval='100ms'",
    )
    replica = fleet.start()
    replica.wait_for_log("ready:")
    if reporter == "sweep":
        os.kill(replica.sidecar(), signal.SIGSTOP)

    queue.enqueue("first", debounce="key")

    assert [run.message for run in fleet.wait_for("start", 2)] == ["first", "successor"]
    wait_until_empty(queue)


def test_a_run_that_held_the_gil_waits_no_longer_than_its_message_lasts(fleet, queue):
    consume(fleet, HOLD_THE_GIL, "timeout='200ms', backoff='1h'")
    fleet.start().wait_for_log("ready:")

    queue.enqueue("m", expires="1s")

    wait_until_empty(queue)
    assert len(fleet.records("start")) == 1
