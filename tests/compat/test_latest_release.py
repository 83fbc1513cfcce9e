"""Tasks, partitions, joins and steps: what the latest release stored, and a deploy from it."""

import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.compat import dump, releases
from tests.compat.output import assert_has, json_of
from tests.support import ROOT, wait_until
from workers import TaskQueue

APP = Path(__file__).with_name("tasks_app.py").read_text()
# These are kept on purpose, or serve the fleet.
LASTING = (
    "result",
    "dedup:",
    "waiter:",
    "totals",
    "deaths",
    "figures:",
    "swept",
    "bell:any",
    "bell:watch",
)


@pytest.fixture
def work(fleet):
    """The app's task, as another process sees it."""
    fleet.write_app(APP, prelude="")
    fleet.release("mended")
    fleet.settings |= {"poll_interval": "50ms"}

    @TaskQueue("shop", keep_result="1h").task
    def work(name: str) -> str: ...

    return work


def left_over(client):
    names = {key.decode().removeprefix("{shop}:wq1:") for key in client.keys("*")} - {"shop"}
    return [name for name in names if not name.startswith(LASTING)] or client.xlen("shop")


def test_what_it_stored_opens_and_drains(fleet, client, work):
    stored = dump.read(releases.LATEST_RELEASE)
    dump.restore(client, stored["keys"])
    handles = {name: work.handle(message_id) for name, message_id in stored["ids"].items()}

    assert handles["done"].result(0) == "DONE"
    assert handles["held"].state().progress == {"name": "held"}
    assert handles["raises"].state().error == "ValueError: out of stock"
    letters = json_of(fleet, "dead", "list", "shop")
    assert_has(letters, [{"reason": "no such café", "task": "work"}] * 2)
    assert all("in work" in letter["error"] for letter in letters)

    assert_has(json_of(fleet, "dead", "retry", "shop", "--all"), {"retried": 1, "dropped": 1})
    json_of(fleet, "resume", "shop")
    replica = fleet.start()
    (gathered,) = fleet.wait_for("gathered")
    assert handles["successor"].result(30) == "SUCCESSOR"
    assert handles["behind 2"].result(30) == "BEHIND 2"
    wait_until(lambda: not client.xlen("shop"))
    assert replica.stop() == 0

    names = [run.name for run in fleet.records("run")]
    in_order = [["raises", "behind 1", "behind 2"], ["held", "successor"]]
    for expected in in_order:
        assert [name for name in names if name in expected] == expected
    assert sorted(names) == sorted([*in_order[0], *in_order[1], "urgent", "late", "rejected 2"])
    first_runs = {"behind 1", "behind 2", "successor", "urgent", "late"}
    assert {step.name for step in fleet.records("step")} == first_runs
    assert gathered.results == ["EARLY", "LATE"]
    assert fleet.records("run", name="urgent")[0].headers == {"tenant": "é"}
    assert fleet.records("run", name="raises")[0].failures == 1
    ended_otherwise = {
        name: status
        for name, handle in handles.items()
        if (status := handle.state().status) != "succeeded"
    }
    cancelled = dict.fromkeys(["withdrawn", "held and cancelled", "rejected 1"], "cancelled")
    assert ended_otherwise == {**cancelled, "stale": "expired"}
    assert not left_over(client)


@pytest.mark.parametrize("is_rollback", [False, True], ids=["deploy", "rollback"])
@pytest.mark.usefixtures("work")
def test_a_rolling_deploy_runs_each_message_once(fleet, client, latest_release, is_rollback):
    versions = [latest_release, {"PYTHONPATH": str(ROOT)}][:: -1 if is_rollback else 1]
    batches = []

    def send_until(condition):
        def send():
            for env in versions:
                own = range(len(batches), len(batches) + 3)
                batches.extend(own)
                command = [sys.executable, "app.py", *map(str, own)]
                environment = env | {"WORKQUEUE_REDIS_URL": fleet.redis_url}
                subprocess.run(command, cwd=fleet.directory, env=environment, check=True)
            return condition()

        wait_until(send, timeout=60)

    first = fleet.start(env=versions[0])
    send_until(lambda: fleet.records("run"))
    second = fleet.start(env=versions[1])
    send_until(lambda: fleet.records("run", replica=second.name))
    first.signal(signal.SIGTERM)
    send_until(lambda: not first.running)
    gathered = fleet.wait_for("gathered", len(batches))
    wait_until(lambda: len({run.name for run in fleet.records("run")}) == 16 * len(batches))
    wait_until(lambda: not client.xlen("shop"))
    assert (first.wait(), second.stop()) == (0, 0)

    runs = fleet.records("run")
    for event in runs, fleet.records("sent"):
        assert len({each.code for each in event}) == 2
    assert set(Counter(run.name for run in runs).values()) == {1}
    assert len(fleet.records("step")) == len(runs)
    for partition in "01":
        words = [run.name.split() for run in runs if run.name.startswith(f"ordered {partition}")]
        order = [(int(batch), int(number)) for *_, batch, number in words]
        assert order == sorted(order)
    expected = [[f"MEMBER {batch} {number}" for number in range(3)] for batch in batches]
    assert sorted(each.results for each in gathered) == sorted(expected)
    assert not left_over(client)
