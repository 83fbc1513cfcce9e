"""`workers.testing` with tasks."""

import asyncio
import subprocess
import sys

import pytest

from tests.support.tasks import broken, double, failure
from workers import InvalidMessageError, Queue, TaskQueue, current_lease
from workers.testing import RecordingLease, drain


def test_drain_raises_a_tasks_own_error(declare, flavoured_task):
    declare().task(flavoured_task(broken)).enqueue()

    with pytest.raises(KeyError, match="no such order"):
        drain()


def test_drain_runs_a_sync_task_that_has_a_timeout(declare):
    handle = declare().task(timeout="1m")(double).enqueue(1)

    drain()

    assert handle.result(0) == 2


def test_skip_delays_runs_what_is_delayed_in_the_order_of_its_due_times(redis_url):
    jobs, seen = Queue("jobs", int), []
    jobs.consumer()(lambda minutes: seen.append(minutes))
    for minutes in (30, 10, 0, 20):
        jobs.enqueue(minutes, delay=60 * minutes)

    drain(jobs, skip_delays=True)

    assert seen == [0, 10, 20, 30]


def test_skip_delays_skips_back_offs_retries_and_delayed_follow_ups(declare):
    tasks, mail, sent = declare(backoff="10m", max_attempts=4), Queue("mail", int), []
    mail.consumer()(lambda number: sent.append(number))

    @tasks.task
    def patient() -> None:
        lease = current_lease()
        lease.enqueue_on_ack(mail, 1, delay="7d")
        if lease.delivery == 1:
            lease.retry_after("1h")

    hopeless, handle = tasks.task(broken).enqueue(), patient.using(delay="10m").enqueue()
    drain(skip_delays=True, raise_errors=False)

    assert (failure(hopeless).failures, handle.result(0), sent) == (4, None, [1])


def test_skip_delays_leaves_other_queues_alone(declare, client):
    tasks = declare()
    tasks.task(double).using(delay="1h").enqueue(1)
    message_id = Queue("mail", int).enqueue(1, delay="1h")
    due = client.zscore("{mail}:wq1:delayed", message_id)

    drain(tasks, skip_delays=True)

    assert client.zscore("{mail}:wq1:delayed", message_id) == due


def test_twice_keeps_the_second_result_and_one_follow_up(declare, flavoured_task):
    tasks, mail, runs = declare(), Queue("mail", int), []

    @tasks.task(max_attempts=1)
    @flavoured_task
    def count() -> int:
        runs.append(current_lease().id)
        current_lease().enqueue_on_ack(mail.prepare(1))
        return len(runs)

    handle = count.using(delay="1h").enqueue()
    drain(tasks, twice=True, skip_delays=True)

    assert (runs, handle.result(0), mail.length()) == ([handle.id] * 2, 2, 1)


def test_the_plugin_gives_each_test_a_server_and_can_deliver_twice(fleet):
    fleet.write_app(
        """
        import pytest
        from workers import TaskQueue
        from workers.testing import drain

        charges = []

        @TaskQueue("jobs", keep_result="1h").task
        def charge(amount: int) -> int:
            charges.append(amount)
            return charges.count(amount)

        @pytest.mark.parametrize("amount", [5, 6])
        def test_it_is_charged_twice(workqueue_server, amount):
            handle = charge.enqueue(amount)
            with pytest.raises(TimeoutError):
                handle.result(0.01)
            drain()
            assert handle.result(5) == 2
        """,
        "test_shop",
    )
    options = ["-p", "workers.testing.plugin", "--workqueue-twice"]
    env = fleet.environment({"PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1})

    done = subprocess.run([sys.executable, "-m", "pytest", *options], env=env, capture_output=True)

    assert b"2 passed" in done.stdout, done.stdout.decode()


def test_a_recording_lease_is_current_inside_its_block(flavoured_task):
    tasks, mail = TaskQueue("jobs"), Queue("mail", int)
    then = tasks.task(double)

    @tasks.task
    @flavoured_task
    def export(pages: int) -> tuple:
        lease = current_lease()
        for page in range(pages):
            lease.progress({"page": page})
        lease.enqueue_on_ack(then.using(delay="1h").prepare(pages))
        lease.enqueue_on_ack(mail.prepare(7))
        return lease.task, lease.headers["tenant"], lease.cancelled

    with RecordingLease(task="export", headers={"tenant": "7"}, cancelled=True) as lease:
        answer = export(2)
        answer = asyncio.run(answer) if asyncio.iscoroutine(answer) else answer

    assert answer == ("export", "7", True)
    assert lease.progress_values == [{"page": 0}, {"page": 1}]
    assert lease.follow_ups == [(tasks, {"task": "double", "args": {"number": 2}}), (mail, 7)]


def test_recording_leases_nest_and_end_with_their_blocks():
    with RecordingLease() as outer:
        with pytest.raises(KeyError), RecordingLease() as inner:
            assert current_lease() is inner
            broken()
        assert current_lease() is outer
        assert (outer.task, outer.headers, outer.cancelled) == (None, {}, False)
        outer.cancelled = True
        assert current_lease().cancelled

    with pytest.raises(LookupError):
        current_lease()


def test_a_recording_lease_refuses_what_a_real_one_would():
    lease = RecordingLease()

    with pytest.raises(TypeError, match="progress"):
        lease.progress(object())
    with pytest.raises((TypeError, InvalidMessageError)):
        lease.enqueue_on_ack(Queue("mail", int))
    assert (lease.progress_values, lease.follow_ups) == ([], [])
