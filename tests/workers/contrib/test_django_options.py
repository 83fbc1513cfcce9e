"""What a Django task can have beyond Django's own API, and how a project tests it."""

import re

from tests.workers.contrib.test_django import STARTED, signals_of


def test_task_finished_is_sent_however_a_task_ends(project, fleet):
    tasks = {"shop.tasks.stuck": {"timeout": "200ms"}}
    project.configure(max_crashes=1, tasks=tasks)
    crashed, late, expired, cancelled = project.run("""
        from shop.tasks import crashing, echo, stuck

        cancelled = echo.using(id="a:b", delay="1h").enqueue(7)
        assert cancelled.id == "default:a:b" and Queue("default", dict).cancel("a:b")
        assert backend.get_result(cancelled.id).status == "FAILED"
        late, expired = stuck.using(delay="1s").enqueue(), echo.using(expires="1ms").enqueue()
        print(crashing.enqueue(5).id, late.id, expired.id, cancelled.id)
    """).split()

    project.start()

    assert [each.errors for each in fleet.wait_for("task_finished", 4)] == [1] * 4
    failed = ("task_finished", "FAILED")
    assert [signals_of(fleet, each) for each in (crashed, late)] == [[STARTED, failed]] * 2
    assert [signals_of(fleet, each) for each in (expired, cancelled)] == [[failed]] * 2


def test_with_no_receiver_an_ending_costs_no_message(project, client):
    project.run("""
        from shop.api import signals
        from shop.tasks import echo, note
        from workers.testing import drain
        import workers.contrib.django.worker

        signals.task_finished.disconnect(note)
        echo.enqueue()
        drain()
    """)

    assert client.xinfo_stream("default")["entries-added"] == 1
    assert not client.exists("{default}:wq1:on_end")


def test_a_task_has_options_of_its_own_and_takes_those_of_enqueue(project):
    project.configure(backoff=0, tasks={"shop.tasks.flaky": {"max_attempts": 3, "rate": "100/s"}})
    project.run("""
        import inspect
        from shop.tasks import echo, flaky, verbose
        from workers.testing import drain

        if "kwargs" in inspect.signature(task).parameters:  # not in Django 6.0
            @task(max_attempts=2)
            def twice():
                raise KeyError
        import workers.contrib.django.worker

        once = echo.using(dedup="k").using(priority=1, partition="p")
        assert once.enqueue(1).id == once.enqueue(2).id
        assert isinstance(raised(lambda: echo.using(dedup_for="1h")), ValueError)
        assert isinstance(raised(lambda: echo.using(dedupe="k")), TypeError)
        attempts = [(flaky.enqueue(5), 3), (verbose.enqueue(), 1)]
        attempts += [(twice.enqueue(), 2)] if "twice" in globals() else []
        drain(raise_errors=False)
        assert all(finished(result).attempts == count for result, count in attempts), attempts
    """)


def test_the_check_finds_bad_options_of_a_task(project):
    mistakes = {
        "no declared task": {"tasks": {"shop.tasks.eco": {}}},
        "no option 'retries'": {"tasks": {"shop.tasks.echo": {"retries": 3}}},
        "rate": {"tasks": {"shop.tasks.echo": {"rate": "often"}}},
        "task_finished": {"on_end": "shop.tasks.note"},
    }
    for number, options in enumerate(mistakes.values()):
        project.tasks[f"b{number}"] = {"OPTIONS": {"key_prefix": f"b{number}:", **options}}

    found = project.manage("check").stderr

    for number, cause in enumerate(mistakes):
        assert re.search(rf"TASKS\['b{number}'\]: \(workqueue.E001\) .*{cause}", found)


def test_a_test_case_needs_no_redis_and_its_tasks_see_its_transaction(project, fleet):
    (fleet.directory / "shop" / "tests.py").write_text(_TESTS)
    project.env["WORKQUEUE_REDIS_URL"] = "redis://127.0.0.1:1"

    ran = project.manage("test", "shop.tests")

    assert ran.returncode == 0, ran.stderr
    assert "Ran 4 tests" in ran.stderr
    assert {each.status for each in fleet.records("task_finished")} == {"SUCCESSFUL", "FAILED"}


_TESTS = """
from asgiref.sync import sync_to_async
from django.db import connection, transaction
from django.test import TestCase

from shop.api import task
from shop.tasks import aecho, flaky
from workers import TaskQueue
from workers.testing import inline, recorded

def count():
    with connection.cursor() as cursor:
        return cursor.execute("select count(*) from orders").fetchone()[0]

async def acount():
    return await sync_to_async(count)()

own = TaskQueue("own", keep_result="1m")
ours, djangos = [own.task(count), own.task(acount)], [task(count), task(acount)]

class Tests(TestCase):
    def setUp(self):
        connection.cursor().execute("create table orders as select 1")
        self.enterContext(inline())

    def test_sync(self):
        assert [each.enqueue().result() for each in ours] == [1, 1]
        assert [each.get_result(each.enqueue().id).return_value for each in djangos] == [1, 1]
        assert connection.in_atomic_block and count() == 1

    async def test_async(self):
        assert [(await each.aenqueue()).result() for each in ours] == [1, 1]
        for each in djangos:
            assert (await each.aget_result((await each.aenqueue()).id)).return_value == 1

    def test_failure(self):
        self.assertRaises(ValueError, flaky.enqueue, 1)

    def test_recorded(self):
        with recorded() as sent, self.captureOnCommitCallbacks(execute=True):
            transaction.on_commit(lambda: aecho.using(dedup="k").enqueue([1]))
        found = [(each.task, each.args, each.options) for each in sent]
        assert found == [("shop.tasks.aecho", {"items": [1]}, {"dedup": "k"})], found
"""
