"""Cancelling across groups, and jobs whose message is parked or cancelled."""

import pytest

from tests.support import wait_until
from tests.support.wire import pending
from tests.workers.jobs.scripted import PENDING
from workers import Queue
from workers.jobs import JobManager

BILLING = """
    @Queue("q", str, group="billing").consumer()
    def handle(message, lease):
        if message == "waiting":
            return lease.retry_after("1h")
        record("start")
        hold()
"""
BUILDS = """
    from pydantic import BaseModel, field_validator
    from workers.jobs import JobManager, Report

    class Spec(BaseModel):
        image: str

        @field_validator("image")
        def known(image):
            if os.environ.get("STRICT"):
                raise ValueError("no such image")
            return image

    class Backend:
        launch = check = lambda self, job: Report.succeeded("built")

    JobManager(Spec, Backend(), name="builds", visibility_timeout="500ms")
"""


def test_a_producer_need_not_know_the_consumers_group(fleet, client):
    fleet.write_app(BILLING)
    queue = Queue("q", str)
    waiting, running, ready = queue.enqueue_many(["waiting", "running", "ready"])
    fleet.start()
    fleet.wait_for("start")
    wait_until(lambda: client.zcard("{q}:wq1:retries"))

    assert [queue.cancel(each) for each in (waiting, running)] == [True, False]
    wait_until(lambda: queue.cancel(ready))  # it may first have been prefetched

    assert queue.length() == 1
    assert [row["message_id"].decode() for row in pending(client, "q", "billing")] == [running]


def test_a_lease_in_any_of_several_groups_prevents_a_cancel(client):
    queue = Queue("q", str)
    message_id = queue.enqueue("m")
    for group in ("audit", "workqueue", "zoo"):
        client.xgroup_create("q", group, 0)
    client.xreadgroup("zoo", "plain", {"q": ">"})

    assert queue.cancel(message_id) is False
    assert queue.length() == 1


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"env": {"STRICT": 1}, "invalid_timeout": "10ms"}, "no such image"),
        ({"max_payload_size": 1024}, "size limit"),
    ],
    ids=["invalid", "too large"],
)
def test_a_job_whose_spec_is_parked_fails_and_runs_when_sent_back(fleet, settings, reason):
    fleet.write_app(BUILDS)
    builds = JobManager(dict, name="builds")
    job_id = builds.submit({"image": "x" * 2000})
    strict = fleet.start(**settings)

    state = builds.wait(job_id, timeout=15)

    assert state.status == "failed"
    assert reason in state.error

    strict.stop()
    assert fleet.run("dead", "retry", PENDING, "--all").returncode == 0
    fleet.start()
    wait_until(lambda: builds.get(job_id).status == "succeeded")
    assert (builds.get(job_id).result, builds.get(job_id).error) == ("built", None)


def test_a_job_whose_message_is_cancelled_is_cancelled(client):
    builds = JobManager(dict, name="builds")
    job_id = builds.submit({})
    ((entry, _),) = client.xrange(PENDING)

    assert Queue(PENDING, dict).cancel(entry.decode())

    assert builds.wait(job_id, timeout=5).status == "cancelled"
