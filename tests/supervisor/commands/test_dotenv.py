"""Settings that the app's import puts in the environment."""

import json
import sys

import pytest

from workers import Queue, config

pytestmark = pytest.mark.fresh_python

APP = """
    import dotenv
    dotenv.load_dotenv()
    jobs = Queue("jobs", int)
    jobs.consumer()(lambda number: record("done", number=number))
"""


@pytest.fixture
def fleet(fleet, needs):
    needs("dotenv")
    (fleet.directory / ".env").write_text(f"REDIS_URL={fleet.redis_url}\n")
    fleet.settings["redis_url"] = None
    fleet.write_app(APP)
    return fleet


def test_commands_and_the_fleet_use_the_producers_redis(fleet):
    with (fleet.directory / ".env").open("a") as file:
        file.write("WORKQUEUE_LOG_FORMAT=json\nWORKQUEUE_DRAIN_TIMEUOT=1s\n")
    Queue("jobs", int).enqueue(1)

    assert fleet.run("enqueue", "jobs", "2").returncode == 0
    burst = fleet.run("--burst")

    assert [each.number for each in fleet.records("done")] == [1, 2]
    assert not (fleet.directory / ".workqueue").exists()
    log = "\n".join(json.loads(line)["message"] for line in burst.stderr.splitlines())
    assert "(REDIS_URL, set by the app)" in log
    assert log.count("did you mean WORKQUEUE_DRAIN_TIMEOUT?") == 1


def test_they_count_while_the_app_is_still_being_imported(fleet):
    fleet.write_app(APP + "    jobs.enqueue(7)")

    assert fleet.run("--burst").returncode == 0

    assert [each.number for each in fleet.records("done")] == [7]


def test_they_count_for_a_supervisor_in_a_program(fleet):
    Queue("jobs", int).enqueue(1)
    program = "import probe, supervisor\nwith supervisor.Supervisor(app='app'): probe.hold()"
    replica = fleet.launch([sys.executable, "-c", program])

    fleet.wait_for("done")
    fleet.release()

    assert replica.wait() == 0


def test_they_rank_between_the_earlier_environment_and_the_files(tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").write_text("[tool.workqueue]\nboot_timeout = 1\napp = 'first'")
    monkeypatch.setenv("REDIS_URL", "redis://before")
    monkeypatch.setenv("WORKQUEUE_WARN_TIMEOUT", "1")
    loader = config.Loader({"drain_timeout": "1"})
    for name in ("BOOT_TIMEOUT", "WARN_TIMEOUT", "DRAIN_TIMEOUT", "REDIS_URL", "APP"):
        monkeypatch.setenv(f"WORKQUEUE_{name}", "2")

    settings = loader.load().settings

    assert (settings.drain_timeout, settings.warn_timeout, settings.boot_timeout) == (1, 1, 2)
    assert settings.redis_url.get_secret_value() == "redis://before"
    assert settings.app == ("first",)
