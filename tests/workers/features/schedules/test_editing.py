"""`queue.schedules`, in Redis and in the stand-ins of an app's tests alike."""

import asyncio
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from tests.support import wait_until
from workers import (
    ConfigurationError,
    InvalidMessageError,
    Queue,
    TaskQueue,
    UnknownScheduleError,
)
from workers.features.schedules import declared
from workers.testing import drain, inline, recorded


@pytest.fixture(params=["redis", "recorded"])
def jobs(request):
    if request.param == "redis":
        request.getfixturevalue("redis_url")
    with recorded() if request.param == "recorded" else nullcontext():
        yield Queue("jobs", int)


def test_a_schedule_from_set_to_delete(jobs):
    schedules = jobs.schedules
    assert schedules.get("digest") is None
    schedules.set("digest", 7, cron="0 8 * * *", tz="europe/rome", catch_up=False)

    state = schedules.get("digest")
    assert (state.name, state.rule, state.paused) == ("digest", "0 8 * * * Europe/Rome", False)
    assert (state.last, state.last_id, state.problem, state.declared) == (None, None, None, False)
    assert (state.catch_up, state.overlap) == (False, True)
    assert state.next.astimezone(ZoneInfo("Europe/Rome")).hour == 8
    assert timedelta(0) < state.next - datetime.now(UTC) <= timedelta(hours=25)

    schedules.pause("digest")
    message_id = schedules.run("digest")
    schedules.set("digest", 8, every="1h")
    paused = schedules.get("digest")
    assert (paused.paused, paused.next, paused.last_id) == (True, None, message_id)
    assert abs(paused.last - datetime.now(UTC)) < timedelta(minutes=1)
    assert jobs.length() == 1

    schedules.resume("digest")
    assert schedules.get("digest").next.minute == 0
    assert (schedules.delete("digest"), schedules.delete("digest")) == (True, False)
    assert list(schedules.list()) == []


def test_the_async_twins(jobs):
    async def main(schedules):
        await schedules.aset("a", 1, every="1h", overlap=False)
        await schedules.apause("a")
        message_id = await schedules.arun("a")
        (state,) = [each async for each in schedules.alist()]
        assert (state.paused, state.last_id, state.overlap) == (True, message_id, False)
        await schedules.aresume("a")
        assert not (await schedules.aget("a")).paused
        assert await schedules.adelete("a")
        with pytest.raises(UnknownScheduleError):
            await schedules.arun("a")

    asyncio.run(main(jobs.schedules))


def test_a_declared_schedule_is_listed_paused_and_run_but_not_set_or_deleted(jobs):
    jobs.schedule("yearly", 1, cron="@yearly")
    jobs.schedules.set("a", 2, every="1h")

    jobs.schedules.pause("yearly")
    message_id = jobs.schedules.run("yearly")

    first, second = jobs.schedules.list()
    assert (first.name, first.declared, first.paused) == ("yearly", True, True)
    assert (first.last_id, second.name) == (message_id, "a")
    jobs.schedules.resume("yearly")
    assert jobs.schedules.get("yearly").next.timetuple()[1:5] == (1, 1, 0, 0)
    with pytest.raises(ConfigurationError, match="'yearly' of queue 'jobs' is declared in code"):
        jobs.schedules.set("yearly", 1, every="1h")
    with pytest.raises(ConfigurationError, match="declared in code"):
        jobs.schedules.delete("yearly")


def test_run_does_not_overlap_where_that_is_forbidden(jobs):
    jobs.schedules.set("a", 1, every="1h", overlap=False)
    first = jobs.schedules.run("a")
    assert (jobs.schedules.run("a"), jobs.length()) == (first, 1)
    jobs.cancel(first)
    assert jobs.schedules.run("a") != first


def test_a_long_list_gives_each_once_while_others_come_and_go(jobs, monkeypatch):
    monkeypatch.setattr("workers.features.schedules.catalogue._PAGE", 2)
    names = sorted(["a", "b", "{c}", "%7Bc%7D", "é\n", "\0", "(", "+", "z" * 1024])
    for name in names:
        jobs.schedules.set(name, 1, every="1h")

    seen = []
    for state in jobs.schedules.list():
        seen.append(state.name)
        assert jobs.schedules.delete(state.name)

    assert seen == names


def test_bad_input_is_refused_and_stores_nothing(jobs, monkeypatch):
    monkeypatch.setenv("WORKQUEUE_MAX_PAYLOAD_SIZE", "1024")
    refusals = {
        "is not a cron rule": ("a", 1, {"cron": "61 * * * *"}),
        "such as 'Europe/Rome'": ("a", 1, {"cron": "@daily", "tz": "Europe/Roma"}),
        "give one of": ("a", 1, {}),
        "must be text": (7, 1, {"every": "1h"}),
        "at most 1,024 bytes": ("é" * 513, 1, {"every": "1h"}),
        "valid text": ("\ud800", 1, {"every": "1h"}),
        "id= would be the same": ("a", jobs.prepare(1, id="x"), {"every": "1h"}),
        "prepared for 'mail'": ("a", Queue("mail", int).prepare(1), {"every": "1h"}),
    }
    for cause, (name, message, rule) in refusals.items():
        with pytest.raises(ConfigurationError, match=cause):
            jobs.schedules.set(name, message, **rule)
    for queue, message in (jobs, "many"), (Queue("jobs", str), "x" * 2000):
        with pytest.raises(InvalidMessageError):
            queue.schedules.set("a", message, every="1h")
    for order in jobs.schedules.pause, jobs.schedules.resume, jobs.schedules.run:
        with pytest.raises(UnknownScheduleError, match="'jobs' has no schedule named 'a'"):
            order("a")
    assert list(jobs.schedules.list()) == []


def test_setting_the_same_rule_keeps_a_tick_that_is_due(queue, client, make_due, firing):
    queue.schedules.set("a", 1, cron="@yearly")
    make_due("a")
    overdue = queue.schedules.get("a").next

    queue.schedules.set("a", 2, cron="0 0 1 1 *")

    assert queue.schedules.get("a").next == overdue < datetime.now(UTC)
    firing().look()
    assert [fields for _, fields in client.xrange("jobs")] == [{b"data": b"2"}]


def test_a_deleted_schedule_leaves_no_key(queue, client, make_due, firing):
    queue.schedules.set("a", 1, cron="@yearly")
    make_due("a")
    firing().look()
    assert {client.pttl(key) for key in client.keys("*")} == {-1}
    queue.schedules.delete("a")
    assert client.keys() == [b"jobs"]


def test_another_process_knows_a_declared_schedule_until_it_is_removed(queue, work, client):
    seen = []
    queue.consumer()(seen.append)
    queue.schedules.set("yearly", 0, every="1h")
    queue.schedule("yearly", 1, cron="@yearly")
    worker = work(queue)
    declared._schedules.clear()

    wait_until(lambda: queue.schedules.get("yearly").declared)
    assert [each.rule for each in queue.schedules.list()] == ["0 0 1 1 * UTC"]
    assert not client.exists("{jobs}:wq1:schedules:due")
    queue.schedules.run("yearly")
    wait_until(lambda: seen == [1])
    for refused in queue.schedules.delete, lambda name: queue.schedules.set(name, 2, every="1h"):
        with pytest.raises(ConfigurationError, match="declared in code"):
            refused("yearly")

    worker.close()
    client.hincrby("{jobs}:wq1:schedule:yearly", "declared_at", -91_000)
    (state,) = queue.schedules.list()
    assert (state.next, state.problem) == (None, "no running replica declares it")
    queue.schedules.set("yearly", 2, every="1h")
    (state,) = queue.schedules.list()
    assert (state.rule, state.declared, state.problem) == ("every 1h", False, None)
    assert client.pttl("{jobs}:wq1:schedule:yearly") == -1


def test_in_an_apps_tests_only_run_enqueues():
    tasks, loops = TaskQueue("jobs"), []

    @tasks.task
    async def digest(user: int):
        loops.append(asyncio.get_running_loop())

    async def main():
        await tasks.schedules.aset("a", digest.prepare(7), every="10ms")
        await tasks.schedules.arun("a")
        assert loops == [asyncio.get_running_loop()]

    with recorded() as sent:
        tasks.schedules.set("a", digest.prepare(7), every="10ms")
        assert (sent, tasks.schedules.get("a").task) == ([], "digest")
        tasks.schedules.run("a")
        assert [(each.task, each.args) for each in sent] == [("digest", {"user": 7})]
    with inline():
        assert tasks.schedules.get("a") is None
        asyncio.run(main())


def test_drain_fires_nothing(queue, make_due):
    seen = []
    queue.consumer()(seen.append)
    queue.schedules.set("a", 1, cron="@yearly")
    make_due("a")
    queue.enqueue(2)
    drain(queue)
    assert (seen, queue.schedules.get("a").last) == ([2], None)


@pytest.mark.parametrize("rule", [{"cron": "0 8 * * mon", "tz": "Asia/Tokyo"}, {"every": "90s"}])
def test_what_get_gives_can_be_set_again(queue, rule):
    queue.schedules.set("a", 1, **rule)
    found = queue.schedules.get("a")

    queue.schedules.set("b", 1, cron=found.cron, tz=found.tz, every=found.every)

    assert queue.schedules.get("b").rule == found.rule


def test_an_expiry_at_one_moment_is_refused(queue):
    with pytest.raises(ConfigurationError, match="give a duration"):
        queue.schedules.set("a", queue.prepare(1, expires=datetime.now(UTC)), every="1h")
