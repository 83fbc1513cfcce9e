"""Django's tasks count by their paths."""

import json


def test_the_command_has_the_figures_of_djangos_tasks(project):
    project.configure(max_attempts=3, backoff=0)
    project.run("""
        from shop.tasks import aecho, flaky, rejecting
        aecho.enqueue([]), flaky.enqueue(2), rejecting.enqueue()
    """)
    assert project.start("--burst").wait() == 0

    rows = json.loads(project.manage("workqueue", "tasks", "default", "--json").stdout)

    own = [row for row in rows if not row["task"].startswith("on_end:")]
    assert [(row["task"], row["succeeded"], row["failed"]) for row in own] == [
        ("shop.tasks.flaky", 1, 2),
        ("shop.tasks.rejecting", 0, 1),
        ("shop.tasks.aecho", 1, 0),
    ]
