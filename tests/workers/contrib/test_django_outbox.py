"""The outbox in a Django project."""

import json
from textwrap import dedent
from urllib.parse import urlsplit

import pytest

from tests.support import free_port
from tests.support.databases import on

_IMPORTS = """
        from django.core.management import call_command
        from django.db import transaction
        from shop.tasks import echo
        from workers import ConfigurationError, Join
        from workers.contrib.django.outbox import aenqueue, enqueue
        from workers.contrib.django.outbox.models import Row

        jobs = Queue("jobs", int)
"""


def database(url):
    parts = urlsplit(url)
    engine = {"sqlite": "sqlite3"}.get(kind := parts.scheme.partition("+")[0], kind)
    return {"ENGINE": f"django.db.backends.{engine}", "NAME": parts.path[1:], "USER": "shop"} | (
        {"HOST": parts.hostname, "PORT": parts.port} if parts.port else {}
    )


@pytest.fixture
def project(project, database_url):
    project.env["DATABASES"] = json.dumps({"default": database(database_url)})
    project.configure(outbox=True)
    return project


def run(project, script, migrate=True, **env):
    first = 'call_command("migrate", verbosity=0)\n' * migrate
    project.env |= env
    try:
        return project.run(dedent(_IMPORTS) + first + dedent(script))
    finally:
        for name in env:
            del project.env[name]


def payloads(client, key):
    return [json.loads(fields[b"data"]) for _, fields in client.xrange(key)]


@on("sqlite", "postgres", "pgbouncer", "mariadb")
def test_a_commit_sends_and_a_rollback_does_not(project, client):
    script = """
        call_command("makemigrations", "workqueue_outbox", check=True, dry_run=True)
        for rolls_back in True, False:
            with transaction.atomic():
                with transaction.atomic():
                    enqueue(jobs.prepare(-1))
                    transaction.set_rollback(True)
                enqueue(jobs.prepare(1))
                with transaction.atomic():
                    enqueue(Join([jobs.prepare(2)], then=jobs.prepare(-2)))
                    result = echo.enqueue(7)
                assert jobs.length() == 0
                found = echo.get_result(result.id)
                assert (found.status, found.args) == ("READY", [7])
                transaction.set_rollback(rolls_back)
        assert echo.get_result(result.id).args == [7]

        enqueue(jobs.prepare(3))
        asyncio.run(aenqueue(jobs.prepare(4)))
        assert not Row.objects.exists()
    """
    run(project, script)

    assert payloads(client, "jobs") == [1, 2, 3, 4]
    assert client.xlen("default") == 1


@on("postgres", "mariadb")
def test_a_replica_sends_what_was_committed_while_redis_was_down(project, fleet):
    down = f"redis://127.0.0.1:{free_port()}"
    result_id = run(project, "print(echo.enqueue(7).id)", WORKQUEUE_REDIS_URL=down)

    assert project.manage("workqueue", "--burst").returncode == 0

    assert [each.args for each in fleet.records("echo")] == [[7]]
    assert [each.id for each in fleet.records("task_finished")] == [result_id]


@on("postgres")
def test_each_database_is_relayed_but_no_standby_or_stranger(project, client, postgres_server):
    names = "default", "second", "stranger"
    databases = {name: database(postgres_server.new_database()) for name in names}
    read_only = {"OPTIONS": {"options": "-c default_transaction_read_only=on"}}
    databases |= {"standby": database(postgres_server.new_database())}
    project.env["DATABASES"] = json.dumps(databases)
    script = """
        for alias in "second", "standby":
            call_command("migrate", database=alias, verbosity=0)
            enqueue(Queue(alias, int).prepare(1), using=alias)
    """
    run(project, script, WORKQUEUE_REDIS_URL=f"redis://127.0.0.1:{free_port()}")
    databases["standby"] |= read_only
    project.env["DATABASES"] = json.dumps(databases)

    done = project.manage("workqueue", "--burst")

    assert "ERROR" not in done.stdout + done.stderr
    assert (client.xlen("second"), client.xlen("standby")) == (1, 0)


def test_each_mistake_says_what_to_do(project):
    script = """
        assert "run `manage.py migrate`" in str(raised(echo.enqueue))
        assert "alias from DATABASES" in str(raised(enqueue, jobs.prepare(1), "other"))
    """
    run(project, script, migrate=False)

    del project.env["DATABASES"]
    assert '"workers.contrib.django.outbox" to INSTALLED_APPS' in project.manage("check").stderr


def test_a_test_case_sees_what_its_code_would_commit(project, client):
    script = """
        from django.test import SimpleTestCase, TestCase
        from workers.testing import inline, recorded

        class Test(TestCase):
            def runTest(self):
                with recorded() as sent:
                    enqueue(jobs.prepare(1))
                    for number in 2, 3:
                        with transaction.atomic():
                            enqueue(jobs.prepare(number))
                            enqueue(jobs.prepare(-number))
                            transaction.set_rollback(number == 2)
                assert [each.message for each in sent] == [1, 3, -3]
                with inline():
                    assert echo.get_result(echo.enqueue(7).id).status == "SUCCESSFUL"
                assert not Row.objects.exists()

        class Simple(SimpleTestCase):
            def runTest(self):
                with recorded():
                    assert echo.get_result(echo.enqueue(7).id).status == "READY"

        Simple.setUpClass()
        Simple().debug()
        Simple.doClassCleanups()
        Test.setUpClass()
        Test().debug()
    """
    run(project, script)

    assert client.keys() == []
