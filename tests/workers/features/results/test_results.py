"""The state is true after every ending, and a result is there only after an ack."""

import json

import pytest

from tests.support import wait_until
from tests.support.tasks import broken, double, failure, leftovers, reaches, send, status
from tests.support.waiting import PATIENCE
from tests.support.wire import GROUP, PlainConsumer
from workers import ConfigurationError, TaskFailedError, UnknownMessageError, current_lease
from workers.testing import drain


def test_a_state_goes_from_pending_to_processing_to_succeeded(declare, work, held, go):
    tasks = declare()
    task = tasks.task(held)
    handle = task.enqueue(7)
    state = handle.state()
    assert (state.status, state.progress, state.error, state.failures) == ("pending", None, None, 0)

    work(tasks)
    reaches(handle, "processing")
    go.set()

    assert handle.result(PATIENCE) == task.handle(handle.id).result() == 7
    assert (handle.state().status, handle.state().error) == ("succeeded", None)


def test_a_delayed_task_keeps_its_id_throughout(declare, work, held, go, leases):
    tasks = declare()
    handle = tasks.task(held).using(delay="20ms").enqueue(7)
    assert status(handle) == "pending"

    work(tasks)
    wait_until(lambda: leases)
    assert (status(handle), leases[0].id) == ("processing", handle.id)
    go.set()

    assert handle.result(PATIENCE) == 7


@pytest.mark.parametrize("unknown", ["1-1", "1", "", "-", "+", "no id", "{x}", "9" * 30 + "-0"])
def test_an_unknown_id_is_never_pending(declare, unknown):
    task = declare().task(double)
    task.enqueue(1)
    handle = task.handle(unknown)

    for read in (handle.state, handle.result):
        with pytest.raises(UnknownMessageError) as raised:
            read()
        assert isinstance(raised.value, LookupError)
    assert handle.cancel() is False


def test_another_tasks_id_is_unknown_in_every_state(declare, client):
    tasks = declare(max_attempts=1)
    other, task = tasks.task(name="other")(double), tasks.task(double)
    handles = [task.enqueue(1), tasks.task(broken).enqueue(), task.using(delay="1h").enqueue(1)]
    drain(tasks, raise_errors=False, leave_delayed=True)
    handles += [task.enqueue(1), task.handle(send(client, "double", number=1)), task.enqueue(1)]
    handles[-1].cancel()

    for handle in handles:
        mistaken = other.handle(handle.id)
        assert status(mistaken) is None
        assert mistaken.cancel() is False
        with pytest.raises(UnknownMessageError):
            mistaken.result(0)
    expected = ["succeeded", "failed", "pending", "pending", "pending", "cancelled"]
    assert [status(each) for each in handles] == expected


def test_a_duplicate_gets_a_handle_to_the_first(declare):
    tasks = declare()
    once = tasks.task(double).using(dedup="k", dedup_for="1h")
    first, second = once.enqueue(1), once.enqueue(2)
    drain(tasks)

    assert first.id == second.id
    assert once.enqueue(3).result(0) == 2


@pytest.mark.parametrize(("of_queue", "of_task"), [(None, {}), ("1h", {"keep_result": None})])
def test_without_keep_result_nothing_outlives_the_message(declare, client, of_queue, of_task):
    tasks = declare(keep_result=of_queue)

    @tasks.task(**of_task)
    def report():
        current_lease().progress(1)
        return "done"

    handle, dropped = report.enqueue(), report.enqueue()
    assert status(handle) == "pending"
    with pytest.raises(ConfigurationError, match="keep_result"):
        handle.result()
    assert dropped.cancel()
    drain(tasks)

    assert (status(handle), status(dropped), leftovers(client)) == (None, None, [])


def test_nothing_is_left_after_keep_result_even_with_no_worker(declare, client):
    tasks = declare()

    @tasks.task(keep_result="400ms")
    def report():
        current_lease().progress(1)
        if not current_lease().failures:
            raise KeyError

    handles = [report.enqueue(), report.using(delay="1ms", dedup="k").enqueue(), report.enqueue()]
    handles[2].cancel()
    drain(tasks, raise_errors=False)

    wait_until(lambda: not leftovers(client), 5)
    assert [status(each) for each in handles] == [None] * 3


def test_a_result_is_stored_as_json(declare, client):
    tasks = declare()
    tasks.task(name="greet")(lambda: {"to": "world"}).enqueue()
    drain(tasks)

    values = client.mget(leftovers(client))
    assert json.dumps({"to": "world"}, separators=(",", ":")).encode() in b"".join(
        filter(None, values)
    )


@pytest.mark.parametrize(
    ("annotation", "value", "cause"),
    [
        (int, "seven", r"not a valid result of \S*answer: Input should be a valid integer"),
        (int, None, "int"),
        (str, "x" * 2000, "max_payload_size|MAX_PAYLOAD_SIZE"),
        (float, float("nan"), "JSON cannot hold nan"),
        (None, object(), "JSON|object"),
    ],
    ids=["another type", "nothing", "too large", "NaN", "not JSON"],
)
def test_a_bad_result_fails_the_run_with_the_cause(declare, monkeypatch, annotation, value, cause):
    monkeypatch.setenv("WORKQUEUE_MAX_PAYLOAD_SIZE", "1KiB")
    tasks = declare(max_attempts=1)
    follow_up = tasks.task(name="after")(lambda: ran.append(1)).prepare()
    ran = []

    def answer():
        current_lease().enqueue_on_ack(follow_up)
        return value

    answer.__annotations__ = {"return": annotation} if annotation else {}
    handle = tasks.task(answer).enqueue()
    drain(tasks, raise_errors=False)

    with pytest.raises(TaskFailedError, match=cause):
        handle.result(0)
    assert "result" in handle.state().error
    assert (handle.state().failures, ran) == (1, [])


def test_a_run_that_settles_otherwise_leaves_no_result(declare):
    tasks = declare()

    @tasks.task
    def decide(reject: bool) -> int:
        lease = current_lease()
        if lease.delivery == 1:
            lease.reject("no such item") if reject else lease.retry_after(0)
        return lease.delivery

    retried, rejected = decide.enqueue(False), decide.enqueue(True)
    drain(tasks)

    assert (retried.result(0) > 1, retried.state().failures) == (True, 0)
    assert "no such item" in failure(rejected).error


def test_a_task_that_acks_by_hand_still_has_its_result(declare, flavoured_task):
    tasks = declare()

    @tasks.task
    @flavoured_task
    def eager() -> int:
        current_lease().ack()
        return 7

    handle = eager.enqueue()
    drain(tasks)

    assert handle.result(0) == 7


def test_an_early_ack_never_gives_a_result_of_another_type(declare):
    tasks = declare(max_attempts=1)

    @tasks.task
    def eager() -> int:
        current_lease().ack()
        raise KeyError("after the ack")

    handle = eager.enqueue()
    drain(tasks, raise_errors=False)

    with pytest.raises(TaskFailedError):
        handle.result(0)


def test_a_lost_lease_stores_no_result(declare, client, work, held, go, leases):
    tasks = declare()
    handle = tasks.task(held).enqueue(7)
    worker = work(tasks)
    wait_until(lambda: leases)

    client.xclaim("jobs", GROUP, "plain", 0, [handle.id])
    go.set()

    assert worker.close(PATIENCE)
    assert status(handle) == "processing"
    with pytest.raises(TimeoutError):
        handle.result(0)


def test_a_message_that_a_plain_consumer_finished_is_not_called_pending(declare, client):
    handle = declare().task(double).enqueue(1)
    plain = PlainConsumer(client, 60)

    plain.settle(plain.take())

    assert status(handle) is None
    with pytest.raises(UnknownMessageError):
        handle.result(PATIENCE)


def test_a_parked_task_is_failed_until_it_is_sent_back_or_purged(declare, client, ask, go):
    tasks = declare(max_attempts=1)

    def fragile() -> dict:
        assert go.is_set(), "not mended"
        return dict(current_lease().headers)

    kept = tasks.task(fragile).using(headers={"tenant": "7"})
    brief = tasks.task(name="brief", keep_result="1ms")(fragile)
    unkept = tasks.task(name="unkept", keep_result=None)(fragile)
    handles = sent_back, *purged = [each.enqueue() for each in (kept, kept, brief, unkept)]
    drain(tasks, raise_errors=False)

    letters = {each["id"]: each["task"] for each in ask("dead", "list", "jobs")}
    assert [letters[each.id] for each in handles] == ["fragile", "fragile", "brief", "unkept"]
    assert [(status(each), each.cancel()) for each in handles] == [("failed", False)] * 4
    assert "not mended" in failure(sent_back).error

    ask("dead", "retry", "jobs", sent_back.id)
    ask("dead", "purge", "jobs", "--all")

    wait_until(lambda: [status(each) for each in purged] == ["cancelled", None, None], 5)
    assert status(sent_back) == "pending"
    with pytest.raises(TimeoutError):
        sent_back.result(0)
    go.set()
    drain(tasks)
    assert sent_back.result(0) == {"tenant": "7"}
    assert sent_back.state().error is None
