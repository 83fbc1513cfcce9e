"""`jobs list|show|cancel`, and the counts behind the gauge."""

import pytest

from tests.support import wait_until
from tests.workers.jobs.scripted import PENDING, Scripted, is_drained
from workers.jobs import Report


@pytest.fixture
def builds(manage, run, client):
    """One job of each status."""
    verdicts = [Report.succeeded({"digest": "abc"}), Report.failed("red \x1b[31malert")]
    builds = run(manage(Scripted(launch=[*verdicts, Report.processing(40)]), max_running=1))
    for job_id in ("good", "bad"):
        builds.wait(builds.submit({"id": job_id}), timeout=30)
    wait_until(lambda: is_drained(client))
    for job_id in ("running", "waiting", "dropped"):
        builds.submit({"id": job_id})
    builds.cancel("dropped")
    wait_until(lambda: builds.get("running").status == "processing")
    return builds


def test_pages_run_through_the_statuses(builds, client):
    pages = [[state.id for state in builds._store.list(None, at, 2)] for at in (0, 2, 4, 6)]
    assert pages == [["waiting", "running"], ["good", "bad"], ["dropped"], []]
    client.xadd(PENDING, {"data": "{}"})
    assert list(builds._store.counts().values()) == [2, 1, 1, 1, 1]


def test_list_and_show(builds, fleet, ask):
    listing = fleet.run("jobs", "list").stdout
    assert "1 pending, 1 processing, 1 succeeded, 1 failed, 1 cancelled" in listing
    assert "alert" in listing and "\x1b" not in listing

    (good,) = ask("jobs", "list", "--status", "Succeeded")
    assert (good["id"], good["queue"], good["result"]) == ("good", PENDING, {"digest": "abc"})
    assert "progress       40" in fleet.run("jobs", "show", "running", "--name", "builds").stdout


def test_cancel(builds, fleet):
    assert fleet.run("jobs", "cancel", "waiting").returncode == 0
    assert builds.get("waiting").status == "cancelled"
    late = fleet.run("jobs", "cancel", "good")
    assert (late.returncode, builds.get("good").status) == (1, "succeeded")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["show", "typo"], "there is no job 'typo'"),
        (["cancel", "a"], "choose with --name"),
        (["list", "--name", "bilds"], "there are {builds}:pending, {scans}:pending"),
    ],
)
def test_a_mistake_names_its_mend(manage, refused, arguments, complaint):
    manage().submit({"id": "a"})
    manage(name="scans").submit({"id": "a"})
    assert complaint in refused("jobs", *arguments)
