"""Cancelling a message, whatever it is doing and whatever hangs on it."""

import asyncio

import pytest

from tests.support import stays, wait_until
from tests.support.tasks import broken, double, failure, leftovers, reaches, send, status
from tests.support.waiting import PATIENCE
from tests.support.wire import GROUP, pending
from workers import Decision, Queue, current_lease
from workers.testing import drain


def test_a_task_that_is_ready_delayed_or_to_be_retried_is_cancelled_once(declare, client):
    tasks = declare(backoff="1h")
    task, retried = tasks.task(double), tasks.task(broken).enqueue()
    drain(tasks, raise_errors=False, leave_delayed=True)
    handles = [retried, task.enqueue(1), task.using(delay="1h").enqueue(2)]

    assert [each.cancel() for each in handles] == [True] * 3

    assert [each.cancel() for each in handles] == [False] * 3
    assert [failure(each).status for each in handles] == ["cancelled"] * 3
    assert (retried.state().failures, tasks.length(), pending(client)) == (1, 0, [])
    drain(tasks, timeout=5)


def test_a_cancel_through_any_queue_object_keeps_the_state_that_the_message_asks_for(declare):
    task = declare().task(double)
    handles = [task.enqueue(1), task.using(delay="1h").enqueue(1)]

    assert all(Queue("jobs", dict).cancel(each.id) for each in handles)

    assert [status(each) for each in handles] == ["cancelled"] * 2


def test_the_workers_keep_result_applies_to_a_cancelled_run(
    declare, client, work, held, go, leases
):
    tasks = declare()
    handle = tasks.task(held).handle(send(client, "held"))
    work(tasks)
    wait_until(lambda: leases)

    assert tasks.cancel(handle.id, running=True)
    go.set()

    wait_until(lambda: tasks.length() == 0)
    assert status(handle) == "cancelled"


def test_a_task_that_has_succeeded_keeps_its_result(declare):
    tasks = declare()
    handle = tasks.task(double).enqueue(1)
    drain(tasks)

    assert (handle.cancel(), tasks.cancel(handle.id, running=True)) == (False, False)
    assert handle.result(0) == 2


@pytest.mark.parametrize("delay", [0, "1ms"])
def test_a_running_sync_task_is_told_and_not_interrupted(declare, work, held, go, leases, delay):
    tasks = declare(visibility_timeout="1h", poll_interval="1h")
    handle = tasks.task(held).using(delay=delay).enqueue(7)
    work(tasks)
    (lease,) = wait_until(lambda: leases)
    assert (tasks.cancel(handle.id), lease.cancelled) == (False, False)

    assert handle.cancel()

    assert (status(handle), failure(handle).status) == ("cancelled", "cancelled")
    assert handle.cancel() is False
    wait_until(lambda: lease.cancelled, 5)
    assert (tasks.length(), lease.lost) == (1, False)
    go.set()
    wait_until(lambda: tasks.length() == 0)
    assert (failure(handle).status, len(leases)) == ("cancelled", 1)


def test_a_running_async_task_is_cancelled_and_its_neighbour_is_not(declare, work, go, leases):
    tasks, interrupted = declare(concurrency=2, max_attempts=1, timeout="1m"), []

    @tasks.task
    async def wait(name: str) -> str:
        leases.append(current_lease())
        try:
            while not go.is_set():
                await asyncio.sleep(0.005)
        except asyncio.CancelledError:
            interrupted.append((name, current_lease().cancelled))
            raise
        return name

    victim, neighbour = wait.enqueue("victim"), wait.enqueue("neighbour")
    work(tasks)
    wait_until(lambda: len(leases) == 2)

    assert victim.cancel()

    wait_until(lambda: tasks.length() == 1)
    go.set()
    assert (neighbour.result(PATIENCE), interrupted) == ("neighbour", [("victim", True)])
    assert (status(victim), victim.state().failures) == ("cancelled", 0)


ENDINGS = {
    "ack": lambda lease: lease.ack(),
    "retry": lambda lease: lease.retry_after(0),
    "reject": lambda lease: lease.reject("no"),
    "raise": lambda lease: broken(),
}


@pytest.mark.parametrize("keep", ["1h", None])
@pytest.mark.parametrize("ending", ENDINGS)
def test_the_settlement_and_follow_ups_are_dropped(
    declare, client, work, held, go, leases, ending, keep
):
    tasks, mail = declare(keep_result=keep), Queue("mail", int)

    @tasks.task
    def export():
        current_lease().enqueue_on_ack(mail, 1)
        held()
        current_lease().progress("late")
        ENDINGS[ending](current_lease())

    handle = export.enqueue()
    worker = work(tasks)
    wait_until(lambda: leases)
    assert handle.cancel()
    assert status(handle) == "cancelled"
    go.set()

    wait_until(lambda: tasks.length() == 0)
    assert worker.close(PATIENCE)
    assert (len(leases), mail.length(), pending(client)) == (1, 0, [])
    record_and_index = 2 if keep else 0
    assert (status(handle), len(leftovers(client))) == (keep and "cancelled", record_and_index)


def test_the_place_is_held_until_the_handler_ends_and_the_dedup_key_is_not(
    declare, work, held, go, leases
):
    tasks = declare(concurrency=2, max_running=1, poll_interval="1h")
    once = tasks.task(held).using(dedup="k")
    first, next_in_line = once.enqueue(1), tasks.task(double).enqueue(2)
    work(tasks)
    wait_until(lambda: leases)

    first.cancel()

    wait_until(lambda: leases[0].cancelled)
    stays(lambda: status(next_in_line) == "pending", 0.1)
    again = once.enqueue(3)
    go.set()
    assert next_in_line.result(PATIENCE) == 4
    assert again.result(PATIENCE) == 3


@pytest.mark.parametrize("delay", [0, "1h"])
def test_cancelling_a_waiting_task_frees_its_dedup_key(declare, delay):
    once = declare().task(double).using(dedup="k", dedup_for="1h").using(delay=delay)
    first = once.enqueue(1)

    first.cancel()

    assert (status(once.enqueue(2)), status(first)) == ("pending", "cancelled")


def test_a_cancel_that_comes_just_before_a_plain_ack_wins(client):
    jobs, answers = Queue("jobs", int), []
    jobs.consumer()(lambda _, lease: answers.append(jobs.cancel(lease.id, running=True)))
    jobs.enqueue(1)

    drain(jobs)

    assert (answers, leftovers(client)) == ([True], [])


def test_a_cancelled_lease_is_renewed_while_its_handler_runs(declare, work, held, leases):
    tasks = declare(visibility_timeout="600ms", poll_interval="50ms", concurrency=2, max_running=1)
    task = tasks.task(held)
    first, _ = task.enqueue(), task.enqueue()
    work(tasks)
    wait_until(lambda: leases)

    first.cancel()

    stays(lambda: len(leases) == 1, 1.2)


def test_a_cancel_reaches_a_worker_that_is_shutting_down(declare, work, leases):
    tasks = declare()

    @tasks.task
    async def endless():
        leases.append(current_lease())
        await asyncio.sleep(2 * PATIENCE)

    handle, worker = endless.enqueue(), work(tasks)
    wait_until(lambda: leases)
    assert not worker.await_quiescent(0)

    handle.cancel()

    assert worker.await_quiescent(5)
    wait_until(lambda: tasks.length() == 0)
    assert status(handle) == "cancelled"


def test_a_message_that_its_holder_abandons_is_never_delivered_again(declare, client, held, leases):
    tasks = declare(visibility_timeout="200ms", poll_interval="20ms")
    handle = tasks.task(held).enqueue()
    client.xgroup_create("jobs", GROUP, 0)
    client.xreadgroup(GROUP, "plain", {"jobs": ">"})

    assert handle.cancel()
    drain(tasks)

    assert (leases, status(handle), tasks.length()) == ([], "cancelled", 0)


@pytest.mark.parametrize("ending", ["ack", "retry", "reject"])
def test_a_consumers_deferred_lease_is_cancelled_too(client, work, leases, ending):
    jobs, mail = Queue("jobs", int), Queue("mail", int)

    @jobs.consumer()
    def hand_over(number, lease):
        lease.enqueue_on_ack(mail, number)
        leases.append(lease)
        return Decision.DEFERRED

    message_id, worker = jobs.enqueue(1, dedup="k"), work(jobs)
    (lease,) = wait_until(lambda: leases)

    assert jobs.cancel(message_id) is False
    assert asyncio.run(jobs.acancel(message_id, running=True))

    wait_until(lambda: lease.cancelled, 5)
    assert jobs.cancel(jobs.enqueue(2, dedup="k", delay="1h"))
    ENDINGS[ending](lease)
    wait_until(lambda: jobs.length() == 0)
    assert worker.close(PATIENCE)
    assert (len(leases), mail.length(), leftovers(client)) == (1, 0, [])


def test_a_consumers_async_handler_is_cancelled_too(client, work, leases):
    jobs = Queue("jobs", int)

    @jobs.consumer(max_attempts=1)
    async def endless(number, lease):
        leases.append(lease)
        await asyncio.sleep(2 * PATIENCE)

    message_id = jobs.enqueue(1)
    work(jobs)
    wait_until(lambda: leases)

    assert jobs.cancel(message_id, running=True)

    wait_until(lambda: jobs.length() == 0, 5)
    assert (len(leases), leftovers(client)) == (1, [])


def test_a_cancel_that_races_the_ack_agrees_with_the_state(declare, work):
    tasks, mail = declare(concurrency=4), Queue("mail", int)

    @tasks.task
    def notify(number: int) -> None:
        current_lease().enqueue_on_ack(mail, number)

    work(tasks)
    handles = [notify.enqueue(0)]
    reaches(handles[0], "succeeded")
    cancelled = [False]
    for number in range(300):
        handles.append(notify.enqueue(number))
        for _ in range(number % 5):
            tasks.length()
        cancelled.append(handles[-1].cancel())

    wait_until(lambda: tasks.length() == 0)
    expected = ["cancelled" if each else "succeeded" for each in cancelled]
    assert [status(each) for each in handles] == expected
    assert mail.length() == cancelled.count(False)
