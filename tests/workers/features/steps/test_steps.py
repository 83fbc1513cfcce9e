"""Steps, with workers in the test's own process."""

import asyncio
from datetime import date
from functools import partial

import pytest
from pydantic import BaseModel

from tests.support import stays, wait_until
from tests.support.letters import clear_dead
from tests.support.proxy import Proxy
from tests.support.tasks import leftovers
from tests.support.waiting import PATIENCE
from tests.support.wire import GROUP, pending
from tests.workers.features.joins.scenes import ends_clean
from workers import (
    ConfigurationError,
    InvalidMessageError,
    LeaseLostError,
    Queue,
    TaskQueue,
    current_lease,
)
from workers.features.steps.run import Draining
from workers.testing import RecordingLease, drain


class Receipt(BaseModel):
    day: date


def receipt(day: int) -> Receipt:
    return Receipt(day=date(2026, 1, day))


def never():
    pytest.fail("the step ran")


@pytest.fixture
def tasks(redis_url):
    return TaskQueue("jobs", backoff=0, max_attempts=2, poll_interval="50ms")


def test_a_retry_skips_the_steps_that_are_done_and_sees_the_same_values(tasks, client):
    ran, seen = [], []

    def typed() -> Receipt:
        ran.append("typed")
        return receipt(1)

    @tasks.task
    def export() -> None:
        lease = current_lease()
        plain = lease.step("plain", lambda: ran.append("plain") or (date(2026, 1, 2), " a b"))
        nothing = lease.step("nothing", lambda: ran.append("nothing"))
        seen.append((lease.step("typed", typed), plain, nothing))
        assert lease.failures

    export.enqueue()
    drain(tasks, raise_errors=False)

    assert ran == ["plain", "nothing", "typed"]
    assert seen == [(receipt(1), [date(2026, 1, 2), " a b"], None)] * 2
    assert not leftovers(client)


def test_async_steps_are_stored_and_may_run_together(redis_url, client):
    queue, ran, seen = Queue("jobs", int), [], []

    async def fetch(day: int) -> Receipt:
        ran.append(day)
        return receipt(day)

    @queue.consumer()
    async def export(_, lease):
        steps = (lease.astep(f"day-{day}", partial(fetch, day)) for day in (1, 2))
        seen.append(await asyncio.gather(*steps))

    queue.enqueue(0)
    drain(queue, twice=True)

    assert (sorted(ran), seen) == ([1, 2], [[receipt(1), receipt(2)]] * 2)
    assert not leftovers(client)


def test_steps_go_with_a_first_delivery_that_is_acked(redis_url, client):
    queue = Queue("jobs", int)
    queue.consumer()(lambda _, lease: lease.step("only", lambda: None))
    queue.enqueue(0)
    drain(queue)
    assert not leftovers(client)


@pytest.fixture
def halfway(tasks):
    """A task that stores one step and then does as it is told, and the runs of that step."""
    ran = []

    @tasks.task
    def export(then: str) -> None:
        lease = current_lease()
        lease.step("first", lambda: ran.append(lease.delivery))
        if lease.delivery == 1:
            lease.reject("no") if then == "park" else lease.retry_after("1h")

    return export, ran


@pytest.mark.parametrize("action", ["retry", "purge"])
def test_steps_stay_with_a_parked_message(halfway, tasks, work, admin, client, action):
    export, ran = halfway
    handle = export.enqueue("park")
    work(tasks)
    wait_until(lambda: handle.state().status == "failed")
    stays(lambda: client.hkeys(f"{{jobs}}:wq1:steps:{handle.id}") == [b"first"], 0.2)

    clear_dead(admin, action, [handle.id])

    ends_clean(client)
    assert ran == [1]


def test_steps_go_with_a_cancelled_message(halfway, tasks, client):
    handle = halfway[0].enqueue("wait")
    drain(tasks, leave_delayed=True)
    assert client.keys("*:steps:*")
    assert handle.cancel()
    assert not leftovers(client)


def test_the_sweep_removes_the_steps_of_a_message_that_vanished(halfway, tasks, client, work):
    handle = halfway[0].enqueue("wait")
    work(tasks)
    wait_until(lambda: client.exists("{jobs}:wq1:retries"))
    assert client.keys("*:steps:*")
    client.xdel("jobs", handle.id)
    wait_until(lambda: not client.keys("*:steps*"))


@pytest.mark.parametrize("catches", [Exception, BaseException])
def test_a_drain_gives_the_message_back_uncharged_at_the_next_step(
    redis_url, work, go, flavoured_task, catches
):
    tasks, ran = TaskQueue("jobs", max_attempts=1, retry_on=KeyError, keep_result="1h"), []

    def export() -> str:
        lease = current_lease()
        lease.step("first", lambda: ran.append("first") or go.wait(PATIENCE))
        try:
            return lease.step("second", lambda: ran.append("second") or "done")
        except catches:
            return "caught"

    handle = tasks.task(flavoured_task(export)).enqueue()
    old = work(tasks)
    wait_until(lambda: ran)
    old.close(0)
    go.set()
    assert old.await_quiescent(PATIENCE)
    assert (ran, handle.state().status) == (["first"], "pending")

    work(tasks)

    assert (handle.result(PATIENCE), handle.state().failures) == ("done", 0)
    assert ran == ["first", "second"]


def test_a_drain_does_not_cut_short_a_handler_that_has_already_acked(redis_url, work, go, client):
    queue, ran = Queue("jobs", int), []

    @queue.consumer()
    def export(_, lease):
        lease.ack()
        lease.step("first", lambda: ran.append("first") or go.wait(PATIENCE))
        lease.step("second", lambda: ran.append("second"))

    queue.enqueue(0)
    worker = work(queue)
    wait_until(lambda: ran)
    worker.close(0)
    go.set()

    ends_clean(client)
    assert ran == ["first", "second"]


@pytest.mark.parametrize("owner", ["another", "the same"])
@pytest.mark.parametrize("moment", ["before", "within"])
def test_redis_refuses_the_step_of_an_earlier_delivery(tasks, client, work, owner, moment):
    """The worker has not heard of its loss yet, so only the script's own check stops it."""
    seen = []

    def lose():
        (row,) = pending(client)
        name, count = ("wq:other", 1) if owner == "another" else (row["consumer"], 2)
        client.xclaim("jobs", GROUP, name, 0, [row["message_id"]], retrycount=count)

    @tasks.task
    def export() -> None:
        if seen:
            return
        if moment == "before":
            lose()
        try:
            current_lease().step("only", never if moment == "before" else lose)
        except BaseException as error:
            seen.append((type(error), client.keys("*:steps*")))
        else:
            seen.append("stored")

    export.enqueue()
    work(tasks)
    assert wait_until(lambda: seen) == [(LeaseLostError, [])]


def test_a_step_waits_out_an_outage(start_redis, work, go):
    proxy, ran = Proxy(start_redis().port), []
    tasks = TaskQueue("jobs", url=proxy.url, keep_result="1h", max_attempts=1)

    @tasks.task
    def export() -> bool:
        value = current_lease().step("only", lambda: ran.append("step") or go.wait(PATIENCE))
        ran.append("after")
        return value

    handle, worker = export.enqueue(), work(tasks)
    try:
        wait_until(lambda: ran)
        with proxy.refusing():
            go.set()
            stays(lambda: ran == ["step"], 0.3)
        wait_until(lambda: "after" in ran)
        assert (handle.result(PATIENCE), ran) == (True, ["step", "after"])
    finally:
        worker.close(PATIENCE)
        proxy.close()


def test_the_number_and_the_size_of_steps_are_bounded(redis_url, monkeypatch):
    monkeypatch.setattr("workers.features.steps.store.MOST_STEPS", 2)
    monkeypatch.setenv("WORKQUEUE_MAX_PAYLOAD_SIZE", "100")
    queue, ran = Queue("jobs", int), []

    @queue.consumer()
    def export(_, lease):
        with pytest.raises(InvalidMessageError, match="step's value"):
            lease.step("large", lambda: "x" * 100)
        for number in range(3):
            lease.step(f"part-{number}", partial(ran.append, number))

    queue.enqueue(0)
    with pytest.raises(ValueError, match="2 steps: use a Join"):
        drain(queue)
    assert ran == [0, 1]


def test_a_name_is_used_once_unless_its_step_raised():
    lease = RecordingLease()
    with pytest.raises(ZeroDivisionError):
        lease.step("page", lambda: 1 / 0)
    assert lease.step("page", lambda: 1) == 1
    with pytest.raises(ValueError, match=r'number the steps of a loop, as in f"page-\{number\}"'):
        lease.step("page", lambda: 2)


def test_a_step_that_cannot_work_is_refused_before_it_runs():
    def returns_a_class() -> type:
        pytest.fail("it ran")

    async def fetch():
        pytest.fail("it ran")

    lease = RecordingLease()
    for name in ("", "x" * 201, 7):
        with pytest.raises(ValueError, match="1 to 200 characters"):
            lease.step(name, never)
    with pytest.raises(ConfigurationError, match="cannot travel as JSON"):
        lease.step("class", returns_a_class)
    with pytest.raises(TypeError, match="astep"):
        lease.step("async", fetch)


def test_a_value_is_read_back_by_the_annotation_of_any_callable(tasks):
    class Printer:
        def __call__(self) -> Receipt:
            return receipt(1)

        def reprint(self) -> "Receipt":
            return receipt(1)

    functions = [partial(tasks.task(receipt), 1), Printer(), Printer().reprint]
    assert [RecordingLease().step("print", each) for each in functions] == [receipt(1)] * 3


def test_a_recording_lease_replays_steps_and_can_be_lost_or_stopping():
    first = RecordingLease()
    first.step("print", partial(receipt, 1))
    assert first.steps == {"print": {"day": "2026-01-01"}}

    second = RecordingLease(steps=first.steps, stopping=True)
    assert second.step("print", partial(receipt, 2)) == receipt(1)
    with pytest.raises(Draining) as raised:
        second.step("mail", never)
    assert (isinstance(raised.value, Exception), second.settled) == (False, "retry")

    with pytest.raises(LeaseLostError):
        RecordingLease(lost=True).step("print", never)


def test_a_follow_up_inside_a_step_is_refused_since_a_retry_would_lose_it():
    mail, lease = Queue("mail", int), RecordingLease()

    with pytest.raises(RuntimeError, match="inside the step 'send'"):
        lease.step("send", lambda: lease.enqueue_on_ack(mail, 1))

    lease.enqueue_on_ack(mail, lease.step("number", lambda: 2))
    assert lease.follow_ups == [(mail, 2)]


def test_a_drain_lets_the_steps_beside_one_finish_and_waits_for_none_around_it():
    lease = RecordingLease()

    async def handler():
        began, is_draining = asyncio.Event(), asyncio.Event()

        async def slow():
            began.set()
            await is_draining.wait()
            await asyncio.sleep(0.1)
            return "done"

        async def outer():
            await began.wait()
            lease.stopping = True
            is_draining.set()
            await lease.astep("inner", never)

        await asyncio.gather(lease.astep("slow", slow), lease.astep("outer", outer))

    with pytest.raises(Draining):
        asyncio.run(asyncio.wait_for(handler(), PATIENCE))

    assert (lease.steps, lease.settled) == ({"slow": "done"}, "retry")


def test_a_stored_value_of_another_type_names_its_step():
    with pytest.raises(InvalidMessageError, match=r"'first'.*rename"):
        RecordingLease(steps={"first": "text"}).step("first", partial(receipt, 1))


def test_astep_takes_a_plain_function_too():
    assert asyncio.run(RecordingLease().astep("plain", lambda: 7)) == 7


def test_messages_show_lists_the_steps_that_are_done(tasks, command):
    @tasks.task
    def export() -> None:
        for part in (10, 2):
            current_lease().step(f"part-{part}", lambda: "private")
        current_lease().retry_after("1h")

    handle = export.enqueue()
    drain(tasks, leave_delayed=True)

    shown = command("messages", "show", "jobs", handle.id).out
    assert "part-2, part-10" in shown
    assert "private" not in shown
