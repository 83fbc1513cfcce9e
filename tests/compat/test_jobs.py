"""A program that uses every released name of `workers.jobs`."""

import asyncio
import sys
from datetime import timedelta

import pytest
from pydantic import BaseModel

from workers import Worker, WorkqueueError
from workers.jobs import Job, JobManager, JobState, LocalProcesses, Report, UnknownJobError
from workers.testing import drain


class Spec(BaseModel):
    id: str
    type: str = "Echo"


class Backend:
    def __init__(self):
        self.calls, self.time_left = [], {}

    def launch(self, job: Job[Spec]):
        self.time_left[job.spec.id] = job.time_left
        return Report.processing(progress={"from": job.state.status})

    async def check(self, job):
        return {
            "good": Report.succeeded(result=[1]),
            "bad": Report.failed(error="no space"),
            "gone": Report.unknown(),
        }.get(job.id, Report.processing())

    def cancel(self, job):
        self.calls.append((job.id, "cancel"))

    def on_complete(self, job, state):
        self.calls.append((job.id, state.status))

    def cleanup(self, job):
        self.calls.append((job.id, "cleanup"))


@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
def test_a_manager(client, redis_url, is_async):
    backend = Backend()
    manager = JobManager[Spec](
        spec=Spec,
        backend=backend,
        name="builds",
        max_running=4,
        check_interval="20ms",
        max_duration="1h",
        unknown_grace="30ms",
        keep_for="2h",
        processes=1,
        concurrency=2,
        ready=lambda: True,
        visibility_timeout="30s",
        poll_interval="50ms",
        group="builders",
        url=redis_url,
    )
    twins = {"submit": "asubmit", "get": "aget", "wait": "await_", "cancel": "acancel"}

    def call(name, **arguments):
        if is_async:
            return asyncio.run(getattr(manager, twins[name])(**arguments))
        return getattr(manager, name)(**arguments)

    for name in ("good", "bad", "gone", "dropped"):
        assert call("submit", spec=Spec(id=name)) == name
    call("submit", spec=Spec(id="slow"), max_duration="300ms")
    assert [call("cancel", job_id="dropped") for _ in range(2)] == [True, False]
    assert (call("get", job_id="good").status, call("get", job_id="good").final) == (
        "pending",
        False,
    )
    with pytest.raises(TimeoutError):
        call("wait", job_id="good", timeout=0.01)
    with pytest.raises(UnknownJobError) as unknown:
        call("get", job_id="nobody")
    pending, processing = manager.queues
    with Worker(pending), Worker(processing):
        good, bad, gone, slow, dropped = (
            call("wait", job_id=name, timeout="20s")
            for name in ("good", "bad", "gone", "slow", "dropped")
        )

    assert isinstance(unknown.value, WorkqueueError) and isinstance(unknown.value, LookupError)
    assert (pending.key, processing.key) == ("{builds}:pending", "{builds}:processing")
    assert isinstance(good, JobState) and good.final
    assert (good.id, good.status, good.result, good.progress) == (
        "good",
        "succeeded",
        [1],
        {"from": "pending"},
    )
    assert (good.error, good.error_streak, good.cleanup_error) == (None, 0, None)
    assert good.submitted_at <= good.started_at <= good.finished_at <= good.updated_at
    assert good.submitted_at.utcoffset() == timedelta(0)
    assert [each.status for each in (bad, gone, slow, dropped)] == ["failed"] * 3 + ["cancelled"]
    assert bad.error == "no space"
    assert 3500 < backend.time_left["good"] <= 3600 and "dropped" not in backend.time_left
    assert [step for job, step in backend.calls if job == "slow"] == ["cancel", "failed", "cleanup"]
    assert 7000 < client.ttl("{builds}:pending::wq1:job:good") <= 7200
    assert [group["name"] for group in client.xinfo_groups(pending.key)] == [b"builders"]


def test_a_backend_can_be_tested_with_values_made_by_hand():
    fields = {
        "id": "a",
        "status": "failed",
        "result": 1,
        "error": "e",
        "error_streak": 2,
        "cleanup_error": "c",
        "progress": 3,
    }
    times = dict.fromkeys(("submitted_at", "started_at", "updated_at", "finished_at"))
    job = Job(id="a", spec=Spec(id="a"), state=JobState(**fields, **times), time_left=1.5)

    report = Backend().launch(job)

    assert job.state == JobState(*fields.values()) and Job("a", None).time_left is None
    assert report == Report(
        status="processing", result=None, error=None, progress={"from": "failed"}
    )
    assert (Report.failed("e").error, Report.succeeded(1).result, Report.unknown().status) == (
        "e",
        1,
        "unknown",
    )


def test_local_processes_under_the_unnamed_manager(redis_url, tmp_path):
    echo = [sys.executable, "-c", "import os; print(os.environ['JOB_ID'], input(), end='')"]
    backend = LocalProcesses(
        commands={"Echo": echo}, folder=tmp_path / "jobs", grace="1s", keep_for="1d"
    )
    manager = JobManager(Spec, backend, check_interval="20ms")

    JobManager(Spec).submit(Spec(id="one"))
    drain(*manager.queues, timeout=30)

    output = 'one {"id":"one","type":"Echo"}'
    assert manager.wait("one").result.items() >= {"exit_status": 0, "output": output}.items()
    files = {file.name for file in backend.folder_of(job_id="one").iterdir()}
    assert files >= {"spec.json", "stdout", "stderr", "exit.json"}
    assert [queue.key for queue in manager.queues] == ["jobs-pending/v2", "jobs-queue/v1"]
