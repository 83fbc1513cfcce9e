"""Celery's tasks count by their own names, and by what Celery made of each run."""

from tests.support.figures import admin_of, counts_of, rows_of
from tests.support.scene import eventually

TASKS = """
def fail():
    raise KeyError

task("broken", fail)
task("expected", fail, throws=(KeyError,))
task("stubborn", fail, autoretry_for=(KeyError,), max_retries=2, default_retry_delay=0)
task("soft", hold, soft_time_limit=0.1)
task("hard", hold)
task("poison", lambda: os._exit(1))

@app.task(name="patient", bind=True)
def patient(self):
    if not self.request.retries:
        raise self.retry(countdown=0)
"""


def test_each_run_counts_as_celery_saw_it(proj, redis_url):
    proj.write(TASKS)
    admin = admin_of(redis_url, "celery:celery")
    proj.send("add", 1, expires=-1)
    for name in ("add", "add", "broken", "expected", "stubborn", "patient", "soft"):
        proj.send(name)
    proj.start()
    eventually(lambda: admin.stats().dead, 3)  # a crash would take a failure that is not yet stored
    proj.send("poison")
    proj.send("hard", time_limit=0.3)

    eventually(
        lambda: {k: v for k, v in counts_of(admin).items() if not k.startswith("on_end:")},
        {
            "add": {"succeeded": 2},
            "broken": {"failed": 1},
            "expected": {"failed": 1},
            "stubborn": {"failed": 3},
            "patient": {"succeeded": 1, "retried": 1},
            "soft": {"failed": 1, "timed_out": 1},
            "hard": {"failed": 1, "timed_out": 1},
            "poison": {"failed": 1, "crashed": 1},
        },
    )
    assert rows_of(admin)["hard"]["max"] >= 0.3

    proj.send("poison")  # alone in its worker, so its crash is known to be its own at once
    eventually(lambda: admin.stats().dead, 6)
    assert counts_of(admin)["poison"] == {"failed": 2, "crashed": 2}
