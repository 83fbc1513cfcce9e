"""`on_end` hears of every way in which a message ends."""

import time
from contextlib import contextmanager
from datetime import date

import pytest

from tests.support import stays, wait_until
from tests.support.tasks import broken, double, leftovers, send, status
from workers import ConfigurationError, Ending, Join, TaskQueue, Worker, current_lease
from workers.testing import drain


@pytest.fixture
def endings():
    return []


@pytest.fixture
def tasks(declare, endings, flavoured_task):
    return declare(keep_result=None, on_end=flavoured_task(lambda each: endings.append(each)))


def statuses(endings):
    return [(each.id, each.status) for each in endings]


def test_a_success_has_its_typed_arguments_result_and_headers(tasks, endings, client):
    @tasks.task
    def later(day: date, *more) -> date:
        if not current_lease().failures:
            raise KeyError
        return day.replace(year=2040)

    handle = later.using(headers={"tenant": "7"}).enqueue(date(2030, 1, 2), {3})
    drain(raise_errors=False)

    args = {"day": date(2030, 1, 2), "more": [{3}]}
    result, headers = date(2040, 1, 2), {"tenant": "7"}
    assert endings == [Ending(handle.id, "later", args, "succeeded", result, None, 1, headers)]
    assert leftovers(client) == [b"{jobs}:wq1:on_end"]


def test_a_retry_is_no_ending_and_a_dead_letter_ends_again(tasks, endings, command):
    lasts = []

    @tasks.task(max_attempts=2)
    def hopeless():
        lasts.append(current_lease().last_attempt)
        broken()

    handle = hopeless.enqueue()
    drain(raise_errors=False)
    command("dead", "retry", "jobs", handle.id)
    drain(raise_errors=False)
    command("dead", "purge", "jobs", handle.id)
    drain()

    assert [each.status for each in endings] == ["failed", "failed", "cancelled"]
    assert (endings[0].failures, lasts) == (2, [False, True] * 2)
    assert "max_attempts" in endings[0].error
    assert "KeyError: 'no such order'" in endings[0].error


def test_what_never_ran_is_reported_though_no_worker_has_ever_started(tasks, endings, ask, command):
    task = tasks.task(double)
    task.using(id="expired", expires="1ms").enqueue(1)
    task.using(id="cancelled", delay="1h").enqueue(1).cancel()
    task.using(id="replaced", debounce="k", delay="1h").enqueue(1)
    task.using(id="deleted", debounce="k", delay="1h").enqueue(1)
    task.using(id="parked", partition="p").enqueue(1)
    ask("messages", "delete", "jobs", "deleted")  # which knows no app
    command("messages", "park", "jobs", "parked")
    spared = command("messages", "delete", "jobs", "--all", "--task", "on_end:double").err

    drain()

    cancelled = dict.fromkeys(["cancelled", "replaced", "deleted"], "cancelled")
    assert dict(statuses(endings)) == {"expired": "expired", "parked": "failed", **cancelled}
    assert [each.args for each in endings] == [{"number": 1}] * 5
    assert "skipped 4 of the 4 found: they are owed to an on_end" in spared


def test_a_message_of_another_language_is_reported_too(tasks, endings, client, ask, monkeypatch):
    monkeypatch.setenv("WORKQUEUE_INVALID_TIMEOUT", "0")
    tasks.task(double)
    ids = [send(client, "double", number=2), send(client, "double", number="x"), send(client, "?")]
    ids.append(client.xadd("jobs", {"data": b"\xff"}).decode())
    drain()
    ids.append(send(client, "double", number=3))
    ask("messages", "delete", "jobs", ids[-1])
    drain()

    by_id = {each.id: (each.task, each.args, each.status, each.result) for each in endings}
    assert [by_id[each] for each in ids] == [
        ("double", {"number": 2}, "succeeded", 4),
        ("double", {"number": "x"}, "failed", None),
        ("?", {}, "failed", None),
        ("", {}, "failed", None),
        ("double", {"number": 3}, "cancelled", None),
    ]


def test_a_running_message_is_reported_cancelled_only_once_it_has_stopped(tasks, endings, held, go):
    handle = tasks.task(held).enqueue()
    with Worker(tasks):
        wait_until(lambda: status(handle) == "processing")
        time.sleep(0.1)
        handle.cancel()
        stays(lambda: not endings, 0.3)
        go.set()
        wait_until(lambda: endings)

    assert statuses(endings) == [(handle.id, "cancelled")]


def test_a_kill_and_a_hard_timeout_are_reported(fleet):
    fleet.write_app("""
        from workers import TaskQueue

        def note(ending):
            record("ended", task=ending.task, status=ending.status, error=ending.error)

        tasks = TaskQueue("jobs", on_end=note, max_attempts=1, max_crashes=1)
        hangs = tasks.task(name="hangs", timeout="200ms")(lambda: time.sleep(60))
        dies = tasks.task(name="dies")(lambda: os._exit(9))
        hangs.using(id="hangs").enqueue(), dies.using(id="dies", delay="1s").enqueue()
    """)
    fleet.start()

    ended = {each.task: each for each in fleet.wait_for("ended", 2)}

    assert [each.status for each in ended.values()] == ["failed"] * 2
    assert "TimeoutError" in ended["hangs"].error
    assert "crash" in ended["dies"].error


def test_a_callback_that_raises_is_retried_and_shown_and_the_task_is_not(declare, command):
    runs, calls = [], []

    def flaky(ending):
        calls.append(current_lease().failures)
        if len(calls) < 4:
            raise ConnectionError

    tasks = declare(max_attempts=1, retry_on=KeyError)
    tasks.task(name="once", on_end=flaky, rate="1/1h")(lambda: runs.append(1)).enqueue()
    drain(raise_errors=False, leave_delayed=True)
    listed = command("messages", "list", "jobs", "--state", "failing").out
    drain(raise_errors=False, skip_delays=True)

    assert "on_end:once" in listed
    assert (runs, calls) == ([1], [0, 1, 2, 3])


def test_it_comes_after_the_ending_is_true_and_outside_the_hooks(declare):
    seen = []

    @contextmanager
    def hook(arguments, lease):
        seen.append(arguments)
        yield

    def note(ending):
        seen.append(task.handle(ending.id).result(0))

    tasks = declare(around=[hook], on_end=note)
    task, quiet = tasks.task(double), tasks.task(name="quiet", on_end=None)(double)
    Join([task.prepare(1)], then=quiet.prepare(5)).enqueue()
    drain()

    assert seen == [{"number": 1}, 2, {"number": 5}]


def test_a_result_that_cannot_travel_does_not_fail_the_task(tasks, endings):
    tasks.task(name="odd")(lambda: object()).enqueue()
    drain()

    assert [(each.status, each.result) for each in endings] == [("succeeded", None)]


@pytest.mark.parametrize("given", ["record", lambda: None, lambda one, two: None])
def test_a_bad_callback_is_refused(given):
    with pytest.raises(ConfigurationError, match="on_end"):
        TaskQueue("jobs", on_end=given)
