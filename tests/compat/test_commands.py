"""Every released command, flag, JSON field and exit status, and the console's routes."""

import json
import signal
from pathlib import Path

import pytest

from tests.compat import dump
from tests.compat.output import assert_has, json_of
from tests.compat.releases import FIRST_RELEASE
from tests.support import free_port, scraping, wait_until
from workers import Queue

APP = """
orders = Queue("orders", list[int])
orders.schedule("nightly", [], cron="0 0 1 1 *", tz="Europe/Rome")

@orders.consumer(concurrency=2)
def handle(order):
    record("run", order=order)
    if order == [0]:
        hold()

Queue("mail", str).consumer()(lambda letter: record("mail"))
"""


@pytest.fixture
def stored(client):
    """Dead letters and jobs to act on. test_stored_data.py checks every field of their JSON."""
    stored = dump.read(FIRST_RELEASE)
    dump.restore(client, stored["keys"])
    return stored["ids"]


@pytest.mark.slow
def test_enqueue_and_burst(fleet, client):
    fleet.write_app(APP)
    Path("orders.json").write_text("[[2], [3]]")
    Queue("mail", str).enqueue("not served")

    one = json_of(fleet, "enqueue", "orders", "[1]")
    many = json_of(fleet, "enqueue", "orders", "--file", "orders.json")
    lone = fleet.run("enqueue", "orders", "--file", "-", "--lines", input="[4, 5]")

    assert_has(
        one, {"queue": "orders", "enqueued": 1, "id": client.xrange("orders")[0][0].decode()}
    )
    assert_has(many, {"queue": "orders", "enqueued": 2})
    assert (lone.returncode, fleet.run("--burst", "--queues", "orders").returncode) == (0, 0)
    assert sorted(run.order for run in fleet.records()) == [[1], [2], [3], [4, 5]]


def test_status_of_a_fleet_that_reloads(fleet):
    pytest.importorskip("watchfiles")
    fleet.write_app(APP)
    message_id = Queue("orders", list[int]).enqueue([0])
    replica = fleet.start("--reload")
    (run,) = fleet.wait_for("run")

    watch = fleet.start("status", "orders", "--watch", "--json")
    wait_until(lambda: watch.log.count("\n") >= 2)
    watch.signal(signal.SIGINT)

    status = json.loads(watch.log.splitlines()[1])
    worker = {
        "name": str,
        "replica": str,
        "pid": run.pid,
        "concurrency": 2,
        "leased": 1,
        "stopping": False,
        "visibility_timeout": 20,
        "silent_for": float,
    }
    queue = {
        "ready": 0,
        "running": 1,
        "delayed": 0,
        "dead": 0,
        "entries": 1,
        "paused": False,
        "oldest_ready_age": 0,
        "group": "workqueue",
        "rates": dict.fromkeys(("processed", "retried", "errored", "parked"), 0),
        "workers": [worker],
        "longest_held": [{"id": message_id, "owner": str, "age": float}],
        "schedules": [{"name": "nightly", "rule": "0 0 1 1 * Europe/Rome", "next_at": float}],
    }
    assert_has(status, {"queues": {"orders": queue}, "jobs": {}})
    name = status["queues"]["orders"]["workers"][0]["replica"]
    assert_has(status["replicas"], {name: {"workers": 1, "slots": 2, "leased": 1}})
    fleet.release()
    fleet.write_app(APP + "record('reloaded')")
    fleet.wait_for("reloaded")
    assert (watch.wait(), replica.stop()) == (0, 0)


def test_pause_and_resume(fleet, client):
    for command, paused in (("pause", True), ("resume", False)):
        assert_has(json_of(fleet, command, "orders"), {"queue": "orders", "paused": paused})
        assert client.exists("{orders}:wq1:paused") == paused


def test_dead(fleet, client, stored):
    ids = stored["orders"]

    assert_has(json_of(fleet, "dead", "list", "orders", "--limit", "1"), [{"id": ids["killer"]}])
    retried = json_of(fleet, "dead", "retry", "orders", ids["killer"], "unknown", status=2)
    assert_has(retried, {"queue": "orders", "retried": 1})
    assert_has(
        json_of(fleet, "dead", "show", "orders", "--all"),
        [{"id": ids["raised"]}, {"id": ids["rejected"]}],
    )
    assert_has(json_of(fleet, "dead", "purge", "orders", "--all"), {"queue": "orders", "purged": 2})
    assert json_of(fleet, "dead", "list", "orders", "--all") == []


def test_jobs(fleet, stored):
    ids, name = stored["{builds}:pending"], ("--name", "builds")

    listed = json_of(fleet, "jobs", "list", *name, "--status", "succeeded", "--limit", "1")
    cancelled = json_of(fleet, "jobs", "cancel", ids["running"], *name)
    too_late = json_of(fleet, "jobs", "cancel", ids["failed"], status=1)

    assert_has(listed, [{"queue": "{builds}:pending", "status": "succeeded"}])
    assert_has(cancelled, {"id": ids["running"], "status": "cancelled", "finished_at": str})
    assert_has(too_late, {"id": ids["failed"], "status": "failed"})
    assert fleet.run("jobs", "show", stored["jobs-pending/v2"]["failed"], *name).returncode == 2


def test_doctor(fleet):
    fleet.write_app(APP)

    report = json_of(fleet, "doctor")

    assert report["ok"] is True
    checks = {each["check"]: each for each in report["checks"]}
    names = (
        "settings",
        "server",
        "version",
        "eviction",
        "memory",
        "round trip",
        "connections",
        "groups",
    )
    assert_has(checks, {name: {"level": "ok", "found": str, "mend": str} for name in names})
    assert checks["persistence"]["level"] == "warning"
    faulty = json_of(fleet, "doctor", "--renewal-period", "1h", status=1)
    assert faulty["ok"] is False and "error" in {each["level"] for each in faulty["checks"]}


def test_exit_statuses(fleet, start_redis):
    server = start_redis("--maxmemory", "1")
    expected = {
        ("--help",): 0,
        ("--version",): 0,
        ("enqueue", "orders", "1", "--redis-url", server.url): 1,
        ("--no-such-flag",): 2,
        ("--app", "no_such_module"): 2,
    }
    assert {words: fleet.run(*words).returncode for words in expected} == expected


def test_the_console(fleet, client, stored):
    httpx = pytest.importorskip("httpx")
    pytest.importorskip("starlette")
    port, builds = free_port(), "{builds}:pending"
    flags = ("--host", "127.0.0.1", "--port", str(port), "--allow-host", "*.shop.test")
    console = fleet.start("web", "orders", builds, *flags, web_password="secret")
    assert wait_until(lambda: scraping.get(port, "/")[0]) == 401
    ids, job = stored["orders"], {"queue": builds, "id": stored[builds]["running"]}
    letter = {"queue": "orders", "kind": "dead", "id": ids["raised"]}
    reads = [
        ("fleet", {"span": "15m"}, {"queues": [{"key": "orders", "dead": 3}, {"key": builds}]}),
        ("letter", letter, {"data": "raised", "failures": 2}),
        ("jobs", {"queue": builds, "status": "failed"}, {"jobs": [{"error": "no space"}]}),
        ("job", job, {"status": "processing"}),
    ]
    actions = [
        ("pause", {"queue": "orders", "paused": True}, {"paused": True}),
        ("job/cancel", job, {"cancelled": True}),
    ]

    with httpx.Client(
        base_url=f"http://127.0.0.1:{port}", auth=("any", "secret"), trust_env=False, timeout=30
    ) as web:
        assert "<html" in web.get("/", headers={"Host": "queues.shop.test"}).text
        assert web.get("/", headers={"Host": "other.test"}).status_code == 403
        assert web.get("/api/payload", params=letter).content == b"raised"
        for path, query, expected in reads:
            assert_has(web.get(f"/api/{path}", params=query).json(), expected, path)
        for path, body, expected in actions:
            assert_has(web.post(f"/api/{path}", json=body).json(), expected, path)
        for action, names in (("retry", ["raised"]), ("purge", ["killer", "rejected"])):
            shown = [web.get("/api/letter", params=letter | {"id": ids[n]}).json() for n in names]
            stamps = {each["id"]: each["stamp"] for each in shown}
            order = {"queue": "orders", "kind": "dead", "action": action, "stamps": stamps}
            assert web.post("/api/order/chosen", json=order).json() == {"done": len(names)}

    assert client.exists("{orders}:wq1:paused") and not client.exists("{orders}:wq1:dead")
    assert console.stop() == 0
    assert fleet.run("web", env={"PORT": "no number"}).returncode == 2
