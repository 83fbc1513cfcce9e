"""`messages cancel`, and what the orders say of what they do."""

import pytest

from tests.support import wait_until
from tests.support.tasks import double, reaches, status
from workers import Join, Queue
from workers.testing import drain

APP = """
tasks = TaskQueue("jobs", keep_result="1h", concurrency=2)

@tasks.task(name="endless")
def endless(name: str):
    record("start", name=name)
    try:
        hold()
    finally:
        record("left", name=name)
"""


def test_a_cancel_reaches_what_runs_and_force_stops_it(app, fleet, ask, command, admin):
    endless = app(APP).endless
    forced, spared, waiting = (endless.enqueue(name) for name in ("forced", "spared", "waiting"))
    fleet.start(visibility_timeout="5s")
    fleet.wait_for("start", 2)

    report = ask("messages", "cancel", "jobs", "--all", "--task", "endless")
    again = command("messages", "cancel", "jobs", forced.id)

    assert (report["cancelled"], status(waiting), status(spared)) == (3, "cancelled", "cancelled")
    assert report["stopping"] >= 2 and not fleet.records("left")
    assert (again.status, again.err) == (1, f"skipped {forced.id}: it is cancelled already\n")

    assert "will be stopped" in command("messages", "cancel", "jobs", forced.id, "--force").out
    fleet.wait_for("left", name="forced")
    wait_until(lambda: admin.stats().running == 1)
    assert [each.name for each in fleet.records("left")] == ["forced"]
    assert len(fleet.records("start")) == 2


def test_a_call_of_on_end_is_shown_as_that_and_is_not_cancelled(declare, command):
    heard = []
    tasks = declare(on_end=heard.append)
    handle = tasks.task(name="double")(double).enqueue(21)
    command("messages", "cancel", "jobs", handle.id)

    (call,) = command("messages", "list", "jobs", "--match", '"number":21', "--json").json
    report = command("messages", "cancel", "jobs", "--all")

    assert call["on_end"] == {"id": handle.id, "task": "double", "status": "cancelled"}
    assert f"on_end call (cancelled) for {handle.id}" in (command("messages", "list", "jobs").out)
    assert "skipped 1 of the 1 found: it is owed to an on_end" in report.err
    drain(tasks)
    assert [each.status for each in heard] == ["cancelled"]


def test_run_counts_only_what_it_has_changed(declare, command, work):
    tasks = declare()
    task = tasks.task(double)
    ready, later = task.enqueue(1), task.using(delay="1h").enqueue(2)

    report = command("messages", "run", "jobs", ready.id, later.id)

    assert (report.status, report.out) == (0, "made due 1 message of jobs\n")
    assert f"skipped {ready.id}: it is due already" in report.err
    work(tasks)
    reaches(later, "succeeded")


@pytest.mark.parametrize(
    ("has_otherwise", "words", "warning"),
    [
        (False, "messages delete --all", "fails the join {}, by ending 2 members."),
        (False, "messages cancel ID", "fails the join {}, by ending 1 member."),
        (True, "messages park ID", "fails the join {}, by parking 1 member."),
        (False, "messages park ID", None),
        (False, "dead purge --all", "fails the join {}, by ending 1 member."),
        (True, "dead purge --all", None),  # it failed when that member was parked
    ],
)
def test_an_order_warns_just_if_it_fails_a_join(
    queue, command, listed, has_otherwise, words, warning
):
    after = Queue("after", str)
    otherwise = after.prepare("otherwise") if has_otherwise else None
    members = [queue.prepare(1), queue.prepare(2)]
    join = Join(members, then=after.prepare("then"), otherwise=otherwise).enqueue()
    first, _ = listed("messages", "jobs")
    kind, action, target = words.replace("ID", first).split()
    if kind == "dead":
        command("messages", "park", "jobs", first)
    had_failed = join.state().failed

    said = command(kind, action, "jobs", target).err

    assert warning.format(join.id) in said if warning else said == ""
    assert bool(warning) == (not had_failed and join.state().failed > 0)
