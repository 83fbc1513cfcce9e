"""What becomes of a message, by what its handler answers."""

import asyncio
import threading
import time

import pytest

from tests.support import stays, wait_until
from tests.support.letters import clear_dead
from tests.support.wire import pending
from workers import Decision, Queue


@pytest.mark.parametrize("answer", [Decision.ACK, True, None])
def test_an_ack_deletes_the_message(queue, work, client, flavoured, answer):
    seen = []
    queue.consumer()(flavoured(lambda message: seen.append(message) or answer))
    queue.enqueue(7)

    work(queue)

    wait_until(lambda: queue.length() == 0)
    assert (seen, pending(client)) == ([7], [])


def raising(error):
    def answer():
        raise error

    return answer


@pytest.mark.parametrize(
    ("answer", "failures"),
    [
        pytest.param(lambda: Decision.RETRY, 0, id="RETRY"),
        pytest.param(lambda: False, 0, id="False"),
        pytest.param(raising(RuntimeError("broken")), 1, id="raise"),
        pytest.param(lambda: "done", 1, id="text"),
        pytest.param(lambda: 1, 1, id="one is not True"),
        pytest.param(lambda: 0, 1, id="zero is not False"),
    ],
)
def test_any_other_answer_brings_it_back_after_the_visibility_timeout(
    queue, work, flavoured, answer, failures
):
    runs, times = [], []

    @queue.consumer(visibility_timeout="300ms")
    @flavoured
    def handle(message, lease):
        runs.append((lease.id, lease.delivery, lease.failures))
        times.append(time.time())
        return answer() if lease.delivery == 1 else Decision.ACK

    message_id = queue.enqueue(7)
    work(queue)

    wait_until(lambda: queue.length() == 0)
    assert runs == [(message_id, 1, 0), (message_id, 2, failures)]
    assert times[1] - times[0] >= 0.3


@pytest.mark.parametrize("error", [SystemExit, KeyboardInterrupt, asyncio.CancelledError])
@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
def test_no_kind_of_raise_ends_the_worker(queue, work, error, is_async):
    failures = []

    def handle(message, lease):
        failures.append(lease.failures)
        if lease.delivery == 1:
            raise error

    async def handle_async(message, lease):
        handle(message, lease)

    queue.consumer(visibility_timeout="300ms")(handle_async if is_async else handle)
    queue.enqueue(7)
    work(queue)

    wait_until(lambda: queue.length() == 0)
    assert failures == [0, 1]


def test_a_raise_is_logged_with_traceback_queue_and_id_but_no_payload(redis_url, work, caplog):
    queue = Queue("jobs", str)
    queue.consumer()(lambda message: 1 / 0)
    message_id = queue.enqueue("a private payload")

    work(queue)

    (logged,) = wait_until(lambda: [record for record in caplog.records if record.exc_info])
    assert logged.exc_info[0] is ZeroDivisionError
    assert (logged.levelname, logged.queue, logged.message_id) == ("ERROR", "jobs", message_id)
    assert "a private payload" not in caplog.text


def test_a_raise_is_never_final(queue, work, dead_letters):
    failures = []

    @queue.consumer(backoff=lambda failures: 0)
    def handle(message, lease):
        failures.append(lease.failures)
        assert lease.failures == 30

    queue.enqueue(7)
    work(queue)

    wait_until(lambda: queue.length() == 0)
    assert (failures, dead_letters()) == (list(range(31)), [])


def test_a_deferred_lease_keeps_its_slot_until_another_thread_settles_it(queue, work, flavoured):
    leases = []
    queue.consumer(concurrency=2)(
        flavoured(lambda message, lease: leases.append(lease) or Decision.DEFERRED)
    )
    queue.enqueue_many(range(3))
    work(queue)

    wait_until(lambda: len(leases) == 2)
    stays(lambda: (len(leases), queue.length()) == (2, 3), 0.4)

    leases[0].ack()
    wait_until(lambda: (len(leases), queue.length()) == (3, 2))
    for lease in leases:
        lease.ack()
    wait_until(lambda: queue.length() == 0)


def test_a_task_may_settle_a_deferred_lease(queue, work):
    tasks = []

    async def finish(lease):
        await asyncio.sleep(0.05)
        lease.ack()

    @queue.consumer()
    async def handle(message, lease):
        tasks.append(asyncio.create_task(finish(lease)))
        return Decision.DEFERRED

    queue.enqueue_many(range(3))
    work(queue)

    wait_until(lambda: queue.length() == 0)
    assert len(tasks) == 3


def test_concurrency_is_reached_and_never_passed(queue, work, go, flavoured):
    started = []
    queue.consumer(concurrency=4)(flavoured(lambda message: started.append(message) or go.wait()))
    queue.enqueue_many(range(10))

    work(queue)

    wait_until(lambda: len(started) == 4)
    stays(lambda: len(started) == 4, 0.4)
    go.set()
    wait_until(lambda: queue.length() == 0)
    assert sorted(started) == list(range(10))


def test_async_handlers_share_one_event_loop(queue, work):
    places = set()

    @queue.consumer(concurrency=5)
    async def handle(message):
        places.add((asyncio.get_running_loop(), threading.get_ident()))
        await asyncio.sleep(0.01)

    queue.enqueue_many(range(20))
    work(queue)

    wait_until(lambda: queue.length() == 0)
    assert len(places) == 1


@pytest.mark.parametrize(
    ("fields", "reason"),
    [({"other": "1"}, "data"), ({"data": b"{\xff\x00 not JSON"}, "JSON"), ({"data": b""}, "JSON")],
)
def test_an_unreadable_entry_is_parked_at_once_and_whole(
    queue, work, client, admin, dead_letters, flavoured, fields, reason
):
    seen = []
    queue.consumer()(flavoured(lambda message: seen.append(message)))
    entry = client.xadd("jobs", fields | {"origin": b"\xfe"})
    ((_, original),) = client.xrange("jobs")
    queue.enqueue(7)

    worker = work(queue)

    wait_until(lambda: queue.length() == 0)
    (letter,) = dead_letters()
    assert (seen, letter.id, pending(client)) == ([7], entry.decode(), [])
    assert reason in letter.reason

    worker.close()
    clear_dead(admin, "retry", [letter.id])
    ((_, sent_back),) = client.xrange("jobs")
    assert original.items() <= sent_back.items()


def test_json_that_fails_validation_waits_for_a_release_that_understands_it(
    queue, work, client, admin, redis_url
):
    queue.consumer(visibility_timeout="300ms")(lambda message: pytest.fail("it was called"))
    client.xadd("jobs", {"data": '{"shape": "new"}'})
    old_release = work(queue)
    wait_until(lambda: admin.stats().totals.get("retried", 0) >= 2)
    old_release.close()

    seen, newer = [], Queue("jobs", dict, url=redis_url)
    newer.consumer()(lambda message, lease: seen.append((message, lease.failures)))
    work(newer)

    assert wait_until(lambda: seen) == [({"shape": "new"}, 0)]


def test_json_that_stays_invalid_is_parked_after_its_timeout(
    queue, work, client, dead_letters, monkeypatch
):
    monkeypatch.setenv("WORKQUEUE_INVALID_TIMEOUT", "700ms")
    queue.consumer(visibility_timeout="300ms")(lambda message: None)
    began = time.time()
    client.xadd("jobs", {"data": '"seven"'})

    work(queue)

    (letter,) = wait_until(dead_letters)
    assert time.time() - began >= 0.7
    assert (letter.data, letter.failures, queue.length()) == (b'"seven"', 0, 0)
    assert "valid int" in letter.reason


def test_a_slow_handler_is_logged_and_left_alone(queue, work, go, caplog, monkeypatch):
    monkeypatch.setenv("WORKQUEUE_WARN_TIMEOUT", "100ms")
    queue.consumer(visibility_timeout=1)(lambda message: go.wait())
    message_id = queue.enqueue(7)

    work(queue)

    wait_until(lambda: any(vars(each).get("message_id") == message_id for each in caplog.records))
    assert queue.length() == 1
    go.set()
    wait_until(lambda: queue.length() == 0)
