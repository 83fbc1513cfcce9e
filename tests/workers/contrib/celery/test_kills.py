"""What becomes of Celery's tasks when workers die."""

import pytest
from celery import chain, chord

from tests.support import stays, wait_until
from tests.support.figures import admin_of
from tests.support.waiting import PATIENCE

_DYING = """
def die_once(name):
    if not os.path.exists(name):
        open(name, "w").close()
        os._exit(9)
"""


def test_after_a_host_dies_only_a_task_that_had_started_early_acked_does_not_run(
    proj, fleet, command
):
    proj.write('task("late", lambda: record("late") or hold(), acks_late=True)')
    first = proj.start("-c", "2", visibility_timeout=1)
    early, late = proj.send("held", link_error=proj.sig("errback")), proj.send("late")
    fleet.wait_for("held"), fleet.wait_for("late")
    waiting = proj.send("add", 1)

    first.kill()
    fleet.release()
    proj.start(visibility_timeout=1)

    assert (waiting.get(PATIENCE), late.get(PATIENCE)) == (1, None)
    assert type(early.get(PATIENCE, propagate=False)).__name__ == "WorkerLostError"
    assert [each.error for each in fleet.wait_for("errback")] == ["WorkerLostError"]
    assert [len(fleet.records(each)) for each in ("held", "late")] == [1, 2]
    wait_until(lambda: "WorkerLostError" in command("dead", "list", "celery:celery").out)


def test_quick_tasks_around_a_crash_neither_repeat_nor_fail(proj, fleet):
    proj.write('task("dying", lambda: os._exit(9))', task_ignore_result=True)
    for number in range(600):
        proj.send(*["dying"] if number == 400 else ["add", number], ignore_result=True)

    assert proj.run("-c", "1", "--burst").returncode == 0

    assert sorted(each.numbers[0] for each in fleet.records("add")) == [
        *range(400),
        *range(401, 600),
    ]
    assert [each.error for each in fleet.records("task_failure")] == ["WorkerLostError"]


def test_a_late_task_outlasts_the_visibility_timeout_and_runs_once(proj, fleet):
    proj.write(task_acks_late=True, broker_transport_options={"visibility_timeout": 1})
    for _ in range(2):
        proj.start(visibility_timeout=1)
    proj.send("held"), proj.send("add", 1, countdown=2.5)

    fleet.wait_for("add")

    stays(lambda: len(fleet.records()) == 2, 0.5)


def test_a_late_task_that_keeps_killing_its_worker_fails(proj, fleet):
    proj.write('task("dying", lambda: os._exit(9), acks_late=True)')
    proj.start()

    assert type(proj.send("dying").get(PATIENCE, propagate=False)).__name__ == "WorkerLostError"


@pytest.mark.parametrize("acks_late", [True, False])
@pytest.mark.parametrize(
    "moment",
    [
        "signals.before_task_publish.connect(die, weak=False)",
        "signals.after_task_publish.connect(die, weak=False)",
        "signals.task_postrun.connect(die, weak=False)",
    ],
)
def test_a_kill_after_a_task_has_returned_neither_forks_nor_sticks(proj, fleet, moment, acks_late):
    die = "die = lambda **_: die_once(f'died-{app.current_task.request.id}')"
    proj.write(f"{_DYING}\n{die}\n{moment}", task_acks_late=acks_late)
    proj.start("-c", "2")
    members = [proj.sig("add", 10), proj.sig("add", 20)]

    result = chain(proj.sig("add", 1), chord(members, proj.sig("total")), proj.sig("add", 100))()

    assert result.get(PATIENCE) == 132
    wait_until(lambda: not admin_of(fleet.redis_url, "celery:celery").stats().running)
    found = sorted(each.numbers for each in fleet.records("add"))
    assert found[:4] == [[1], [1, 10], [1, 20], [32, 100]]
    assert len(fleet.records("total")) == 1


def test_a_kill_after_a_retry_was_sent_does_not_double_it(proj, fleet):
    proj.write(
        _DYING
        + """
@app.task(name="again", bind=True, acks_late=True)
def again(self):
    record("again", retries=self.request.retries)
    if not self.request.retries:
        raise self.retry(countdown=0)

signals.task_retry.connect(lambda **_: die_once("died"), weak=False)
"""
    )
    proj.send("again")

    assert proj.run("-c", "1", "--burst").returncode == 0

    assert [each.retries for each in fleet.records("again")] == [0, 1]
