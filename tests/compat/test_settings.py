"""Every released setting, from every source. test_telemetry.py sees more of them at work."""

import json
from pathlib import Path

import pytest

from tests.compat.output import assert_has, json_of
from workers import ConfigurationError, InvalidMessageError, Queue, Worker

# A good and a bad value of each. An unknown name is ignored, so a refusal shows that it is read.
SHARED = {
    "consumer_group": ("shop", " "),
    "visibility_timeout": ("PT45S", "soon"),
    "renewal_period": ("500ms", "soon"),
    "max_lease_age": ("2m", "soon"),
    "poll_interval": (0.5, "soon"),
    "warn_timeout": (15, "soon"),
    "stall_timeout": ("1h30m", "soon"),
    "invalid_timeout": (0, "soon"),
    "max_payload_size": ("8MiB", "large"),
    "recycle_after_messages": (1000, 0),
    "recycle_after_memory": ("512MiB", "large"),
}
OF_THE_FLEET = SHARED | {
    "redis_tls_verify": (False, "no-such-file.pem"),
    "drain_timeout": ("25s", "soon"),
    "boot_timeout": ("60s", "soon"),
    "start_method": ("fork", "clone"),
    "http": ("off", "nowhere"),
    "log_format": ("text", "xml"),
    "log_level": ("error", "loud"),
}
OF_A_QUEUE = SHARED | {
    "consumer_group": ("shop", ""),
    "processes": (2, 0),
    "concurrency": (2, 0),
    "timeout": ("1m", "soon"),
    "backoff": ("2s", "soon"),
    "max_attempts": (2, 0),
    "max_crashes": (2, 0),
    "max_running": (2, 0),
    "rate": ("5/10s", "fast"),
}


@pytest.fixture
def put(monkeypatch):
    def put(source, name, value):
        line = f"{name} = {json.dumps(value)}\n"
        if source == "environment":
            monkeypatch.setenv(f"WORKQUEUE_{name.upper()}", str(value))
        elif source == "pyproject":
            Path("pyproject.toml").write_text(f"[tool.workqueue]\n{line}")
        else:
            monkeypatch.setenv("WORKQUEUE_CONFIG", "settings.toml")
            Path("settings.toml").write_text(
                f"[queues.orders]\n{line}" if source == "table" else line
            )

    return put


@pytest.mark.parametrize("source", ["environment", "file", "pyproject", "table"])
def test_every_setting_is_read(redis_url, monkeypatch, put, source):
    for name, (good, bad) in (OF_A_QUEUE if source == "table" else OF_THE_FLEET).items():
        put(source, name, good)
        assert Queue("orders", str).enqueue(name)
        put(source, name, bad)
        with pytest.raises(ConfigurationError):
            Queue("orders", str).enqueue(name)
            pytest.fail(f"{name} is not read")
        monkeypatch.delenv(f"WORKQUEUE_{name.upper()}", raising=False)


def test_each_source_beats_the_one_before(redis_url, put):
    for size, source in enumerate(("pyproject", "file", "environment", "table"), start=1):
        put(source, "max_payload_size", size)
        assert Queue("orders", str).enqueue("x" * size)
        with pytest.raises(InvalidMessageError):
            Queue("orders", str).enqueue("x" * (size + 1))


def test_the_plain_redis_url(client, redis_url, monkeypatch):
    monkeypatch.delenv("WORKQUEUE_REDIS_URL")
    monkeypatch.setenv("REDIS_URL", redis_url)
    Queue("orders", str).enqueue("first")
    assert client.xlen("orders") == 1


def test_the_boot_timeout(start_redis, put):
    server = start_redis()
    orders = Queue("orders", str, url=server.url)
    orders.consumer()(print)
    put("environment", "boot_timeout", "100ms")
    with server.frozen(), pytest.raises((TimeoutError, ConnectionError)):
        Worker(orders).start()


def test_a_fleet_obeys_its_file_and_its_environment(fleet, client):
    fleet.write_app("""
        record("import")
        Queue("orders", int).consumer(concurrency=9)(lambda order: record("run"))
        Queue("mail", int).consumer()(lambda letter: record("run"))
    """)
    Path("settings.toml").write_text(f"""
        app = "app"
        redis_url = "{fleet.redis_url}"
        start_method = "spawn"
        invalid_timeout = 0

        [queues.orders]
        processes = 2
        concurrency = 3
        consumer_group = "shop"
        visibility_timeout = "40s"
    """)
    fleet.settings = {"redis_url": None, "config": "settings.toml", "visibility_timeout": "50s"}
    fleet.start()
    for key, data in (("orders", "1"), ("mail", '"no number"'), ("mail", "1")):
        client.xadd(key, {"data": data})
    runs = fleet.wait_for("run", 2)

    queues = json_of(fleet, "status")["queues"]

    assert_has(
        queues["orders"],
        {"group": "shop", "workers": [{"concurrency": 3, "visibility_timeout": 40}] * 2},
    )
    assert_has(queues["mail"], {"dead": 1, "workers": [{"visibility_timeout": 50}]})
    assert all(fleet.records("import", pid=run.pid) for run in runs), "workers were forked"
