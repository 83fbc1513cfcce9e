"""Mistakes that must be named for what they are, and the times in the log."""

import sys
from datetime import UTC, datetime, timedelta

import pytest

from workers import Queue

DECLARATIONS = {
    "consumer": 'Queue("jobs", int).consumer()(lambda number: None)\n',
    "schedule": 'Queue("jobs", int).schedule("tick", 1, every="1h")\n',
}


@pytest.mark.slow
def test_an_app_that_gevent_has_patched_is_refused_but_may_enqueue(fleet, needs):
    needs("gevent")
    fleet.write_app("from gevent import monkey\nmonkey.patch_all()\n" + DECLARATIONS["consumer"])

    refused = fleet.run("--burst", boot_timeout="5s")

    assert refused.returncode == 2
    assert "error: gevent has monkey-patched threading" in refused.stderr
    assert fleet.run("enqueue", "jobs", "1").returncode == 0
    assert Queue("jobs", int).length() == 1


@pytest.mark.parametrize("kind", DECLARATIONS)
def test_a_script_that_imports_itself_is_told_so(fleet, kind):
    start = 'if __name__ == "__main__":\n    import supervisor\n    supervisor.Supervisor()'
    fleet.write_app(DECLARATIONS[kind] + start)

    script = fleet.launch([sys.executable, "app.py"])

    assert script.wait() == 1
    assert "app.py runs twice, as the script and as the module 'app'" in script.log


def test_a_module_with_two_names_is_told_so(fleet):
    (fleet.directory / "shop").mkdir()
    fleet.write_app(DECLARATIONS["consumer"], name="shop/tasks")
    fleet.write_app("import shop.tasks\nsys.path.append('shop')\nimport tasks")

    assert "is imported twice, as 'shop.tasks' and as 'tasks'" in fleet.run(app="app").stderr


def test_log_times_are_in_utc_and_say_so(fleet):
    fleet.write_app(DECLARATIONS["consumer"])

    day, time, *_ = fleet.run("--burst", env={"TZ": "JST-9"}).stderr.split()

    assert abs(datetime.fromisoformat(f"{day} {time}") - datetime.now(UTC)) < timedelta(hours=1)
