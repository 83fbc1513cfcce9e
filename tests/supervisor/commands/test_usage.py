import re

import pytest

from tests.support.servers import free_port


def test_help_names_every_command_and_version_names_the_package(fleet):
    listed = re.findall(r"(?m)^    (\w+) ", fleet.run("--help").stdout)

    assert {"enqueue", "status", "pause", "resume", "dead", "doctor", "web"} <= set(listed)
    assert fleet.run("--version").stdout.startswith("workqueue-supervisor ")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["stauts"], "did you mean status?"),
        (["peek"], "did you mean messages list?"),
        (["xyzzy"], "the commands are enqueue, status"),
        (["dead"], "ACTION"),
        (["status", "--burst"], "go with no command"),
        (["--queues", "absent"], "absent"),
        (["--drain-timeout", "soon"], "drain_timeout (from --drain-timeout)"),
        (["--renewal-period", "20s"], "must be below the visibility timeout"),
        (["--config", "absent.toml"], "cannot read absent.toml"),
        (["--app", "absent"], "absent"),
    ],
)
def test_bad_usage_ends_with_status_2_and_the_cause(shop, refused, arguments, cause):
    assert cause in refused(*arguments)


@pytest.mark.parametrize(
    "arguments",
    [
        ["--redis", "redis://:hunter2@127.0.0.1:1"],
        ["--redis-url", "redis:/hunter2"],
        ["status", "--redis-url", "redis://:hunter2/x@127.0.0.1:1"],
    ],
)
def test_a_mistyped_url_does_not_show_its_password(shop, refused, arguments):
    assert "hunter2" not in refused(*arguments)


def test_a_server_that_is_down_ends_a_subcommand_with_status_1(fleet):
    done = fleet.run("status", redis_url=f"redis://127.0.0.1:{free_port()}")

    assert done.returncode == 1
    assert done.stderr.startswith("error: Redis at redis://127.0.0.1")


@pytest.mark.parametrize("file", ["workers.py", "workers/__init__.py"])
@pytest.mark.fresh_python
def test_an_app_that_hides_the_library_is_told_so_and_not_run(fleet, file):
    path = fleet.directory / file
    path.parent.mkdir(exist_ok=True)
    path.write_text("raise SystemExit(7)")

    done = fleet.run("status")

    assert done.returncode == 2
    assert f"{file} hides the `workers` package" in done.stderr
    assert "Traceback" not in done.stderr


def test_each_setting_is_logged_with_its_source_and_no_password(shop, start_redis):
    server = start_redis("--requirepass", "hunter2")
    (shop.directory / "fleet.toml").write_text(
        'warn_timeout = "2m"\ndrain_timeout = 1\n[queues.orders]\nrate = "30/m"\n[queues.odrers]\n'
    )

    done = shop.run(
        *("--burst", "--config", "fleet.toml", "--drain-timeout", "9s"),
        redis_url=server.url.replace("//", "//:hunter2@"),
        web_password="hunter2",
        visibility_timeout="40s",
        pol_interval="1s",
    )

    assert done.returncode == 0, done.stderr
    assert "hunter2" not in done.stderr
    for expected in (
        "drain_timeout=9s (--drain-timeout)",
        "warn_timeout=2m (fleet.toml)",
        "visibility_timeout=40s (WORKQUEUE_VISIBILITY_TIMEOUT)",
        "queues.orders.rate=30/1m (fleet.toml)",
        "did you mean WORKQUEUE_POLL_INTERVAL?",
        "the settings of queue 'odrers' are ignored",
    ):
        assert expected in done.stderr
    assert "renewal_period" not in done.stderr


@pytest.mark.fresh_python
def test_a_thread_of_the_app_does_not_keep_the_command_alive(fleet):
    fleet.write_app("threading.Thread(target=hold).start()")

    assert fleet.start("status").wait() == 0


def test_defaults_are_logged_at_debug_level(fleet):
    fleet.write_app('Queue("q", int).consumer()(print)')

    assert "stall_timeout=5m" in fleet.run("--burst", "--log-level", "debug").stderr
