import json

from workers import TaskQueue

APP = """
from workers import TaskQueue

tasks = TaskQueue("jobs")
kept = tasks.task(name="kept")(lambda: None)
tasks.schedule("yearly", kept.prepare(), cron="@yearly")
"""


def test_list_pause_resume_run_and_delete(fleet):
    def schedules(*words, status=0):
        done = fleet.run("schedules", *words)
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    fleet.write_app(APP)
    tasks = TaskQueue("jobs")
    gone = tasks.task(name="gone")(lambda: None)
    name = "a\x1b[2J"
    tasks.schedules.set(name, gone.prepare(), every="1h", overlap=False)

    assert "is paused" in schedules("pause", "jobs", "yearly")
    _, first, second = schedules("list", "jobs").splitlines()
    assert first.split() == "yearly declared kept 0 0 1 1 * UTC paused".split()  # noqa: SIM905
    assert second.endswith("its task is gone: no task is named 'gone'")
    assert "\x1b" not in second

    schedules("resume", "jobs", "yearly")
    ran = json.loads(schedules("run", "jobs", "yearly", "--json"))
    message_id = tasks.schedules.run(name)
    assert f"{message_id} has not ended" in schedules("run", "jobs", name, status=1)
    yearly, stored = json.loads(schedules("list", "jobs", "--json"))
    assert (yearly["paused"], stored["last_id"], stored["next"] % 3600) == (False, message_id, 0)

    assert (ran["enqueued"], ran["id"]) == (True, yearly["last_id"])
    schedules("delete", "jobs", name)
    assert "has no schedule named" in schedules("delete", "jobs", name, status=2)
