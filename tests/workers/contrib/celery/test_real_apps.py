"""Celery's own integrations, and the example."""

import sqlite3
import subprocess
import sys
from contextlib import closing

from tests.support import ROOT, stays, wait_until
from tests.workers.integrations.test_sentry import sentry  # noqa: F401

_SETTINGS = """
import os
SECRET_KEY, USE_TZ = "only for tests", True
INSTALLED_APPS = ["django_celery_beat", "django_celery_results", "shop"]
options = {"timeout": 30, "transaction_mode": "IMMEDIATE"}
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "db", "OPTIONS": options}}
CELERY_BROKER_URL, CELERY_RESULT_BACKEND = os.environ["WORKQUEUE_REDIS_URL"], "django-db"
CELERY_BEAT_SCHEDULER = "django_celery_beat.schedulers:DatabaseScheduler"
"""
_APP = """
os.environ["DJANGO_SETTINGS_MODULE"] = "settings"
from celery import Celery
app = Celery("site")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()
"""
_TASKS = """
from celery import chord, shared_task
from django_celery_beat.models import PeriodicTask

@shared_task
def count(extra):
    return PeriodicTask.objects.filter(name="report").count() + extra

@shared_task
def total(counts):
    return sum(counts)

@shared_task
def report():
    chord([count.s(10), count.s(20)], total.s())()
"""
_PREPARE = """
import site_app, django
django.setup()
from django.core.management import call_command
from django_celery_beat.models import IntervalSchedule, PeriodicTask
call_command("migrate")
each_second = IntervalSchedule.objects.create(every=1, period="seconds")
PeriodicTask.objects.create(name="report", task="shop.tasks.report", interval=each_second)
"""


def python(fleet, *arguments, **env):
    command, env = [sys.executable, *arguments], fleet.environment(env)
    return subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout


def test_a_django_project_with_its_schedule_and_results_in_the_database(fleet, needs):
    needs("django_celery_beat"), needs("django_celery_results")
    (fleet.directory / "shop").mkdir()
    (fleet.directory / "shop/__init__.py").touch()
    (fleet.directory / "shop/tasks.py").write_text(_TASKS)
    (fleet.directory / "settings.py").write_text(_SETTINGS)
    fleet.write_app(_APP, name="site_app", prelude="import os\n")
    python(fleet, "-c", _PREPARE)

    fleet.start("celery", "-A", "site_app", "-c", "2", app="site_app")
    fleet.launch([sys.executable, "-m", "celery", "-A", "site_app", "beat"])

    with closing(sqlite3.connect("db", timeout=30)) as db:
        query = "select 1 from django_celery_results_taskresult where result = '32'"
        wait_until(lambda: db.execute(query).fetchall())


def test_sentry_hears_of_a_failure_once(proj, sentry):  # noqa: F811
    proj.write("""
        import sentry_sdk
        sentry_sdk.init()
        task("failing", lambda: 1 / 0)
    """)
    replica = proj.start()

    proj.send("failing")

    replica.wait_for_log("parked")
    assert replica.stop() == 0
    wait_until(lambda: sentry.events)
    stays(lambda: len(sentry.events) == 1, 0.2)
    assert sentry.events[0]["exception"]["values"][-1]["mechanism"]["type"] == "celery"


def test_the_example_prints_its_receipt(fleet):
    env = {"REDIS_URL": fleet.redis_url, "PYTHONPATH": str(ROOT)}
    fleet.start("celery", "-A", "examples.celery_shop.tasks", "-c", "2", env=env)

    assert python(fleet, "-m", "examples.celery_shop.tasks", **env) == "Ada pays 13\n"
