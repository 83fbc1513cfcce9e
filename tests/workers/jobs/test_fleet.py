"""Jobs under real supervisors, deploys and kills."""

import json
import os
import signal
import sys
from itertools import accumulate

import pytest

from tests.support import free_port, wait_until
from tests.support.scraping import scrape
from tests.workers.jobs.scripted import PENDING, is_drained

HOLDING_APP = """
from workers.jobs import JobManager, Report

def step(name, answer=None):
    def method(self, job):
        record(name, id=job.id)
        if name == os.environ.get("HOLD"):
            hold()
        if job.id == "poison" and not released():
            os._exit(1)
        return answer
    return method

class Backend:
    launch = step("launch", Report.processing())
    check = step("check", Report.succeeded("done"))
    on_complete = step("on_complete")
    cleanup = step("cleanup")

JobManager(dict, Backend(), name="builds", max_running=int(os.environ.get("CAP", 1)),
           check_interval="50ms")
"""

LOCAL_APP = """
import random
from workers.jobs import JobManager, LocalProcesses

# It ends when the test lets it, or by itself after a minute. Appends give the true order.
SCRIPT = '''
echo "+1 $JOB_ID" >> ../../history
for _ in $(seq 600); do [ -e ../../go.released ] && break; sleep 0.1; done
sleep 0.3
echo "-1 $JOB_ID" >> ../../history
cat
'''

def now_and_then():
    if random.random() < 0.1:
        record("raise")
        raise ConnectionError("the database is gone")

class Flaky(LocalProcesses):
    def launch(self, job):
        now_and_then()
        report = super().launch(job)
        now_and_then()
        return report

    def check(self, job):
        now_and_then()
        return super().check(job)

    def cleanup(self, job):
        now_and_then()
        super().cleanup(job)
        record("cleanup", id=job.id)

JobManager(dict, Flaky({"echo": ["sh", "-c", SCRIPT]}, "work"), name="builds", max_running=6,
           check_interval="100ms")
"""


@pytest.fixture
def history(fleet):
    """The starts and ends of LOCAL_APP's processes, as (change, id)."""
    fleet.write_app(LOCAL_APP)
    file = fleet.directory / "history"
    file.touch()
    yield lambda: [(int(line[:2]), line[3:]) for line in file.read_text().split("\n")[:-1]]
    fleet.release()


def test_the_cap_holds_through_a_deploy_a_kill_and_a_flaky_backend(fleet, manage, client, history):
    fleet.settings |= {"visibility_timeout": "3s", "poll_interval": "200ms"}
    builds = manage()
    specs = [{"id": f"job-{number}", "type": "echo", "n": number} for number in range(60)]
    for spec in specs:
        builds.submit(spec)
    replicas = [fleet.start() for _ in range(3)]
    wait_until(lambda: len(history()) >= 6)
    for replica in replicas:
        replica.wait_for_workers(2)
    fleet.release()

    fleet.wait_for("cleanup", 3)
    for pid in (*replicas[0].workers(), replicas[0].sidecar(), replicas[0].pid):
        os.kill(pid, signal.SIGKILL)
    fleet.start()
    for old in replicas[1:]:
        old.process.terminate()
        assert old.wait() == 0
        fleet.start()
    assert client.xlen(PENDING) > 0, "the deploy must happen under load"
    wait_until(lambda: is_drained(client), timeout=120)

    ids = sorted(spec["id"] for spec in specs)
    assert max(accumulate(change for change, _ in history())) == 6
    assert sorted(job_id for change, job_id in history() if change > 0) == ids
    assert [json.loads(builds.get(spec["id"]).result["output"]) for spec in specs] == specs
    assert sorted({each.id for each in fleet.records("cleanup")}) == ids
    assert fleet.records("raise")


def test_a_local_job_outlives_its_supervisor(fleet, manage, history):
    job_id = manage().submit({"type": "echo"})
    first = fleet.start()
    wait_until(history)
    first.process.terminate()
    assert first.wait() == 0

    fleet.release()
    wait_until(lambda: len(history()) == 2)
    fleet.start()
    assert manage().wait(job_id, timeout=30).result["output"] == '{"type":"echo"}'


@pytest.mark.parametrize(
    ("step", "steps"),
    [
        ("launch", ["launch", "launch", "check", "on_complete", "cleanup"]),
        ("cleanup", ["launch", "check", "on_complete", "cleanup", "on_complete", "cleanup"]),
    ],
)
def test_a_crash_repeats_the_step_and_leaks_no_place(fleet, manage, client, step, steps):
    fleet.write_app(HOLDING_APP)
    fleet.settings |= {"visibility_timeout": "1s", "poll_interval": "100ms"}
    first, second = manage().submit({}), manage().submit({})
    doomed = fleet.start(env={"HOLD": step})
    fleet.wait_for(step)
    doomed.kill()

    fleet.start()
    wait_until(lambda: is_drained(client))

    calls = [(each.event, each.id) for each in fleet.records()]
    assert calls[: len(steps) + 1] == [*((name, first) for name in steps), ("launch", second)]


def test_a_shutdown_lets_the_closing_finish(fleet, manage, client):
    fleet.write_app(HOLDING_APP)
    manage().submit({})
    replica = fleet.start(env={"HOLD": "on_complete"})
    fleet.wait_for("on_complete")
    replica.signal(signal.SIGTERM)
    wait_until(lambda: not replica.workers(PENDING))
    fleet.release()

    assert replica.wait() == 0
    assert len(fleet.records("cleanup")) == 1
    assert is_drained(client)


def test_a_job_that_kills_its_worker_is_not_parked_and_starves_no_other(fleet, manage):
    fleet.write_app(HOLDING_APP)
    builds = manage()
    builds.submit({"id": "poison"})
    fleet.start(env={"CAP": 2})
    fleet.wait_for("launch", id="poison")

    assert builds.wait(builds.submit({}), timeout=60).status == "succeeded"
    wait_until(lambda: "cut off 3 times" in (builds.get("poison").error or ""))
    fleet.release()
    assert builds.wait("poison", timeout=60).status == "succeeded"


def test_a_replica_needs_no_more_connections_than_doctor_says(fleet, start_redis):
    fleet.write_app("""
        from workers.jobs import JobManager, Report

        class Backend:
            def launch(self, job):
                record("launch")
                hold()
                return Report.succeeded()

            check = launch

        JobManager(dict, Backend(), name="builds", concurrency=3)
    """)
    server = start_redis()
    fleet.settings["redis_url"] = server.url
    with server.client() as client:
        for _ in range(8):
            client.xadd(PENDING, {"data": "{}"})
        fleet.start()
        wait_until(lambda: len(fleet.records("launch")) == 3)
        client.client_pause(500)  # so that all three want Redis at the same moment
        fleet.release()
        wait_until(lambda: not client.xlen(PENDING))
        # Two for each of the workers, and one for each slot of the one that has had jobs.
        assert sum(each["name"].startswith("wq") for each in client.client_list()) <= 2 * 2 + 3
    assert "a replica needs 12," in fleet.run("doctor").stdout


def test_the_example_counts_primes(fleet):
    fleet.start("--app", "examples.jobs")
    producer = fleet.launch([sys.executable, "-m", "examples.jobs"])
    assert producer.wait() == 0
    assert "primes below 10,000,000: 664579" in producer.log


def test_a_full_system_shows_in_the_metrics(fleet, manage):
    fleet.write_app(HOLDING_APP)
    for _ in range(3):
        manage().submit({})
    port = free_port()
    fleet.start(env={"HOLD": "check"}, http=f"127.0.0.1:{port}", poll_interval="100ms")

    def counts(*statuses):
        return [scrape(port, "workqueue_jobs", queue=PENDING, status=each) for each in statuses]

    wait_until(lambda: counts("pending", "processing", "failed") == [2, 1, 0])
    wait_until(lambda: scrape(port, "workqueue_saturated_total", queue=PENDING))
