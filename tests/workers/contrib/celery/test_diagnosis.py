"""What `status` says of a Celery app."""

import time

import pytest

from supervisor.reports.status import Monitor
from tests.support import wait_until
from tests.support.waiting import PATIENCE
from tests.support.wire import GROUP
from workers.broker.inspect.admin import Admin
from workers.redis.address import parse_address


@pytest.fixture
def status(redis_url):
    admin = Admin(parse_address(redis_url), "celery:celery", GROUP)
    return lambda: Monitor(1).report({"celery": admin})["queues"]["celery"]


def test_a_task_that_updates_its_state_is_not_stuck(proj, fleet, status):
    proj.write("""
    @app.task(name="reports", bind=True)
    def reports(self):
        record("reports")
        for step in range(600):
            self.update_state(state="PROGRESS", meta={"step": step})
            time.sleep(0.1)
    """)
    proj.send("reports")
    proj.start("-c", "2", warn_timeout="3s", renewal_period="500ms")
    fleet.wait_for("reports")

    held = proj.send("held")

    assert [each["task"] for each in wait_until(lambda: status()["stuck"])] == ["held"]
    assert f"({held.id}) of held for" in status()["reason"]


def test_a_backlog_in_its_lists_has_the_age_of_its_oldest_task(proj, fleet, status):
    proj.write("""task("waits", lambda name: (record("waits"), hold(name)))""")
    proj.start_and_wait()
    proj.send("waits", "first")
    fleet.wait_for("waits")

    began = time.monotonic()
    proj.send("waits", "second")
    wait_until(lambda: status()["oldest_ready_age"] > 2)
    assert status()["oldest_ready_age"] <= time.monotonic() - began

    began = time.monotonic()
    proj.send("add", 1)
    fleet.release("first")
    fleet.wait_for("waits", 2)
    assert status()["oldest_ready_age"] <= time.monotonic() - began


def test_tasks_that_celery_retries_after_an_error_are_failing(proj, fleet, status):
    proj.write("""
    @app.task(name="mail", autoretry_for=[OSError], default_retry_delay=3600)
    def mail():
        raise OSError("smtp is down")

    @app.task(name="polls", bind=True)
    def polls(self):
        raise self.retry(countdown=3600)
    """)
    for name in "mail", "polls", "mail":
        proj.send(name)
    proj.start()
    proj.send("add", 1).get(PATIENCE)

    assert (status()["state"], status()["reason"]) == (
        "failing",
        "has 2 tasks that Celery retries after a failure, most recently OSError: smtp is down.",
    )
