"""Hints stay with a value on every way that it can take through Redis."""

import asyncio
import json
from typing import Any

import pytest

from tests.compat import releases
from tests.support import wait_until
from tests.support.tasks import leftovers
from tests.support.waiting import PATIENCE
from tests.workers.core.values.samples import MIXED, NOON, PATCH, Patch, exact
from tests.workers.jobs.scripted import Scripted
from workers import Join, Queue, current_lease, enqueue_all
from workers.broker.inspect.admin import Admin
from workers.jobs import JobManager, Report
from workers.redis.address import parse_address
from workers.testing import RecordingLease, drain


def test_every_way_of_enqueueing(redis_url):
    queue, first, seen = Queue("jobs", Patch), Queue("first", int), []
    queue.consumer()(lambda message: seen.append(message))

    @first.consumer()
    def follow(number, lease):
        lease.enqueue_on_ack(queue, PATCH, delay=number)

    for options in {}, {"delay": "1h"}, {"partition": "a"}, {"dedup": "a"}, {"debounce": "a"}:
        queue.enqueue(PATCH, **options)
    queue.enqueue_many([PATCH])
    asyncio.run(queue.aenqueue(PATCH))
    enqueue_all([queue.prepare(PATCH, priority=1)])
    Join([queue.prepare(PATCH)], then=queue.prepare(PATCH)).enqueue()
    first.enqueue_many([0, 1])
    drain(first, queue, skip_delays=True)

    assert exact(seen) == exact([PATCH] * 12)


def test_a_schedule(fleet):
    fleet.write_app("""
        queue = Queue("jobs", dict)
        queue.schedule("often", {1: {2}}, every="50ms")
        queue.consumer()(lambda message: record("ran", message=repr(message)))
    """)
    fleet.start()

    assert wait_until(lambda: fleet.records("ran"))[0].message == "{1: {2}}"


def test_a_dead_letter_that_is_sent_back(declare, ask):
    tasks, seen = declare(max_attempts=1), []

    @tasks.task
    def update(patch: Patch, details):
        seen.append([patch, details, current_lease().step("once", lambda: MIXED)])
        assert len(seen) > 1

    update.using(partition="a").enqueue(PATCH, MIXED)
    drain(tasks, raise_errors=False)
    ask("dead", "retry", "jobs", "--all")
    drain(tasks)

    assert exact(seen) == exact([[PATCH, MIXED, MIXED]] * 2)


@pytest.mark.parametrize("progress", [None, {"page": 1}])
def test_results_and_steps(declare, client, progress):
    tasks, steps = declare(), []

    def made() -> Patch:
        return PATCH

    @tasks.task
    def typed() -> Patch:
        steps.append(current_lease().step("made", made))
        assert current_lease().failures
        return PATCH

    @tasks.task
    async def untyped():
        if progress:
            current_lease().progress(progress)
        return MIXED

    handles = typed.enqueue(), untyped.enqueue()
    drain(tasks, raise_errors=False)

    assert exact([each.result(0) for each in handles]) == exact([PATCH, MIXED])
    assert exact(steps) == exact([PATCH] * 2)
    assert handles[1].state().progress == progress
    assert all(b":result" in key for key in leftovers(client))


def test_a_step_with_hints_counts_once_toward_the_limit(declare, monkeypatch):
    monkeypatch.setattr("workers.features.steps.store.MOST_STEPS", 2)
    tasks = declare(max_attempts=1)

    @tasks.task
    def export(steps: int) -> None:
        for number in range(steps):
            current_lease().step(str(number), lambda: NOON)

    handles = export.enqueue(2), export.enqueue(3)
    drain(tasks, raise_errors=False)

    assert [each.state().status for each in handles] == ["succeeded", "failed"]


def test_an_operator_is_shown_a_steps_name_and_not_its_hints(redis_url):
    queue = Queue("jobs", int)

    @queue.consumer()
    def handle(number, lease):
        lease.step("when", lambda: NOON)
        lease.retry_after("1h")

    message_id = queue.enqueue(1)
    drain(queue, leave_delayed=True)

    (message,) = Admin(parse_address(redis_url), "jobs", "workqueue").messages(
        [message_id], whole=True
    )
    assert message.steps == ["when"]


def test_a_function_without_a_return_type_gives_the_json_of_what_is_not_carried():
    value = RecordingLease().step("load", lambda: (Patch(name="Ada"), NOON))

    assert exact(value) == exact([Patch(name="Ada").model_dump(), NOON])


def test_a_recorded_step_is_replayed_as_it_was():
    first = RecordingLease()
    first.step("load", lambda: MIXED)

    assert exact(RecordingLease(steps=first.steps).step("load", lambda: None)) == exact(MIXED)


def test_a_joins_results(declare, client):
    tasks, seen = declare(keep_result=None), []
    echo = tasks.task(name="echo")(lambda value: value)
    merge = tasks.task(name="merge")(lambda: seen.extend(current_lease().join.results()))

    Join([echo.prepare(MIXED), echo.prepare("2030-01-02")], then=merge.prepare()).enqueue()
    drain(tasks)

    assert exact(seen) == exact([MIXED, "2030-01-02"])
    assert not leftovers(client)


def test_a_jobs_spec_and_result(work):
    backend = Scripted(check=[Report.succeeded(PATCH)])
    manager = JobManager(Patch, backend, name="edits", result=Patch, check_interval="10ms")
    for queue in manager.queues:
        work(queue)

    state = manager.wait(manager.submit(PATCH), PATIENCE)

    assert exact(state.result) == exact(PATCH)
    assert [exact(call[1].spec) for call in backend.calls[:2]] == [exact(PATCH)] * 2


@pytest.mark.parametrize("value", [{"a": [1, 2.5, None]}, (1, 2), "2030-01-02"])
def test_a_message_that_loses_nothing_has_no_hints(declare, client, value):
    Queue("jobs", Any).enqueue(value)
    declare().task(name="echo", keep_result=None)(lambda value: value).enqueue(value)

    assert [list(fields) for _, fields in client.xrange("jobs")] == [[b"data"]] * 2


def test_the_release_before_hints_reads_messages_steps_and_results(app, fleet, tmp_path_factory):
    old = releases.export(releases.LATEST_RELEASE, tmp_path_factory.mktemp("release"))
    shop = app("""
        from datetime import date
        tasks = TaskQueue("jobs", keep_result="1h", backoff=0, max_attempts=1)

        @tasks.task
        def dated():
            return date(2030, 1, 1)

        @tasks.task
        def report(details: dict, other: str):
            step = current_lease().step("day", lambda: date(2030, 1, 2))
            assert isinstance(step, str)
            return [details, step, dated.handle(other).result(0)]
    """)
    handle = shop.report.enqueue({1: 2}, shop.dated.enqueue().id)
    drain(shop.tasks, raise_errors=False)
    assert json.loads(fleet.run("dead", "retry", "jobs", "--all", "--json").stdout)

    fleet.start(env=old)

    assert handle.result(PATIENCE) == [{"1": 2}, "2030-01-02", "2030-01-01"]
