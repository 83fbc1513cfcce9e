"""One fleet with an incident in each queue, as `status` and the console explain it."""

import json
import re
import sys
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from supervisor.reports.status import Monitor
from tests.support import Fleet, RedisServer, stays, wait_until
from workers import Queue
from workers.broker.inspect.admin import Admin
from workers.redis.address import parse_address

SETTINGS = """
warn_timeout = "1s"
queues.exports.warn_timeout = "3s"
queues.hooks.warn_timeout = "1h"
queues.billing.warn_timeout = "1h"
"""
EXPECTED = {
    "exports": [],
    "photos": ["stuck"],
    "ledger": ["stuck", "failing", "limited"],
    "imports": ["failing"],
    "resize": ["crashing", "failing"],
    "search": ["gated"],
    "hooks": ["failing", "behind"],
    "mail": ["stuck"],
    "sms": ["behind"],
    "pages": ["failing"],
    "billing": ["failing", "limited"],
}


def states_in(report):
    return {
        key: [problem["state"] for problem in queue["problems"]]
        for key, queue in report["queues"].items()
    }


@pytest.fixture(scope="module")
def scene(tmp_path_factory, forkserver):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server, server.client() as client:
        fleet = Fleet(tmp_path_factory.mktemp("fleet"), server.url, forkserver)
        try:
            yield _stage(fleet, client)
        finally:
            fleet.close()


def _stage(fleet, client):
    def enqueue_long_ago(key, *words):
        for word in words:
            client.xadd(key, {"data": word}, id=f"{round(time.time() - 300) * 1000}-{len(word)}")

    fleet.write_app(Path(__file__).with_name("incident_app.py").read_text(), prelude="")
    (fleet.directory / "settings.toml").write_text(SETTINGS)
    fleet.settings["config"] = "settings.toml"
    enqueue_long_ago("hooks", "raise", "the next", "the backlog")
    staging = fleet.launch([sys.executable, "-c", "import app; app.stage()"])
    assert staging.wait() == 0, staging.log
    web = fleet.start("web", env={"PORT": 0})
    fleet.start(renewal_period="1s")
    admins = {key: Admin(parse_address(fleet.redis_url), key, "workqueue") for key in EXPECTED}
    wait_until(lambda: admins["mail"].stats().running)
    enqueue_long_ago("sms", "hello")

    def report(*keys):
        return Monitor(1).report({key: admins[key] for key in keys or admins})

    with suppress(pytest.fail.Exception):  # the tests then say which diagnosis is wrong
        wait_until(lambda: states_in(report()) == EXPECTED)
        wait_until(lambda: len(report("ledger")["queues"]["ledger"]["heads"]) == 3)
    web.wait_for_log("the console is at")
    base_url, token = re.search(r"is at (\S+)/#token=(\w+)", web.log).groups()
    queues = json.loads(fleet.run("status", "--json").stdout)["queues"]
    return SimpleNamespace(
        fleet=fleet,
        queues=queues,
        text=fleet.run("status").stdout,
        read=lambda key: report(key)["queues"][key],
        reason=lambda key, state: next(
            each["reason"] for each in queues[key]["problems"] if each["state"] == state
        ),
        base_url=base_url,
        token=token,
    )


def advice_on(page, key, state):
    return page.locator(".advice li", has_text=re.compile(f"^{state}{key} "))


def test_every_problem_is_listed_and_the_worst_is_the_state(scene, visit):
    page = visit(scene)

    assert states_in({"queues": scene.queues}) == EXPECTED
    for key, states in EXPECTED.items():
        assert scene.queues[key]["state"] == (states or ["working"])[0]
        row = page.locator("table.queues tr", has=page.locator("td.name", has_text=key))
        expect(row.locator(".badge")).to_have_text(states or ["working"])
    assert "stuck, failing, limited" in scene.text
    assert "hooks has 1 failing message: TimeoutError in app.post" in scene.text
    assert re.search(r"hooks is 5m\w* behind with its slots busy. Add replicas", scene.text)


def test_a_long_task_that_reports_progress_is_working(scene):
    wait_until(lambda: time.time() > scene.fleet.records("exporting")[0].time + 3.5)

    stays(lambda: scene.read("exports")["state"] == "working", 0.5)


def test_hung_slots_are_named_while_another_works(scene, visit):
    Queue("photos", str, url=scene.fleet.redis_url).enqueue("quick")
    scene.fleet.wait_for("done", word="quick")
    queue = wait_until(lambda: (q := scene.read("photos"))["running"] == 3 and q)

    hung = [each["id"] for each in queue["stuck"]]
    assert (queue["state"], len(hung)) == ("stuck", 3)
    assert "in 3 of 4 slots" in queue["reason"] and all(each in queue["reason"] for each in hung)
    page = visit(scene)
    advice_on(page, "photos", "stuck").get_by_role("link", name=hung[1]).click()
    expect(page.locator("#drawer")).to_contain_text(re.compile(f"{hung[1]}.*running"))


def test_a_backlog_behind_hung_handlers_of_its_pool_asks_for_no_replicas(scene, visit):
    assert scene.reason("sms", "behind").endswith("with 1 of the slots of its pool small stuck.")
    assert re.search(r"small +1 +1 +1 +mail sms", scene.text)
    expect(visit(scene).get_by_label("Pools").locator("tbody td")).to_have_text(
        ["small", "mail 1 sms 0", "1", "1 / 1"]
    )


def test_each_head_of_an_ordered_partition_is_named_with_why(scene, visit):
    heads = {each["partition"]: each for each in scene.queues["ledger"]["heads"]}
    whys = {
        "eu": r"was put off by its handler, and is due in (1h|5\dm)",
        "us": "runs, and has shown no progress",
        "{asia}": r"has failed 1 time and is tried again in .* \(KeyError: 'no such account'\)",
    }
    listed = scene.fleet.run("messages", "partitions", "ledger").stdout
    first = scene.queues["ledger"]["heads"][0]

    assert f"2 messages of the ordered partition {first['partition']!r}" in scene.text
    assert f"behind its head, {first['id']}, which {first['why']}" in scene.reason(
        "ledger", "limited"
    )
    page = visit(scene)
    advice_on(page, "ledger", "limited").get_by_role("link", name="Show the partitions").click()
    for partition, why in whys.items():
        assert re.match(why, heads[partition]["why"])
        assert re.search(f"{heads[partition]['id']} .* It {why}", listed)
        expect(page.get_by_role("link", name=re.compile(why))).to_be_visible()
    page.get_by_role("link", name="put off").click()
    expect(page.locator("#drawer")).to_contain_text(heads["eu"]["id"])


def test_runs_that_raise_straight_into_the_dead_letters_are_failing(scene, visit):
    error = "ValueError in app.parse (ValueError: <b>row 7</b> has no price)"

    assert error in scene.reason("imports", "failing")
    assert "See `dead causes imports`" in scene.text
    page = visit(scene)
    expect(advice_on(page, "imports", "failing")).to_contain_text(error)
    advice_on(page, "imports", "failing").get_by_role("link").click()
    expect(page.locator("td.payload")).to_have_text(["row"] * 3)


def test_a_crash_has_its_exit_status_and_a_gate_its_error(scene, visit):
    page = visit(scene)

    for key, state, text in (
        ("resize", "crashing", r"lost 2 workers in .* exited with status 7"),
        ("search", "gated", r"raises on every worker \(ConnectionError: the index refused"),
    ):
        assert re.search(text, scene.reason(key, state))
        expect(advice_on(page, key, state)).to_contain_text(re.compile(text))


def test_a_limit_and_a_failing_on_end_have_their_places(scene, visit):
    page = visit(scene, viewport={"width": 360, "height": 740})

    assert re.search(r"limit:stripe +billing +2 +5 +max_running=2, rate=25/1s", scene.text)
    assert "billing has 1 failing on_end call (OSError: the database is down)" in scene.text
    expect(page.get_by_label("Limits that hold").locator("tbody td")).to_have_text(
        ["stripe", "billing", "max_running=2, rate=25/1s", "2", "5"]
    )
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.get_by_label("Calls of on_end").get_by_role("link", name="database is down").click()
    expect(page.locator("#drawer")).to_contain_text("on_end:refund")


def test_every_join_is_reached_with_its_parked_member_first_and_can_be_cancelled(scene, visit):
    page = visit(scene)
    drawer = page.locator("#drawer")

    page.get_by_role("link", name="Show all 53").click()
    page.get_by_role("link", name="Next").click()
    row = page.locator("tr", has_text="0 of 60")
    expect(row).to_contain_text("a parked message of pages")
    row.locator("td.name a").click()
    expect(drawer.locator("tbody .badge")).to_have_text(["parked"] + ["delayed"] * 59)
    drawer.get_by_role("button", name="Cancel join").click()
    expect(page.locator("#question")).to_contain_text("60 unfinished members")
    page.get_by_role("button", name="Cancel it").click()

    expect(page.locator("#toast")).to_have_text("The join is cancelled.")
    expect(drawer.locator(".facts .badge")).to_have_text("cancelled")
    queue = scene.read("pages")
    assert (queue["unfinished_joins"], queue["delayed"], queue["dead"]) == (52, 52, 1)


def test_a_killed_replica_is_said_at_the_top_after_its_leases_are_taken(
    shop, fleet, console, visit, status, ask
):
    doomed, _ = (shop.start(visibility_timeout="4s") for _ in range(2))
    page = visit(console())
    wait_until(lambda: len(status()["workers"]) == 2)
    (name,) = (each["replica"] for each in status()["workers"] if each["pid"] in doomed.workers())

    doomed.kill()

    wait_until(lambda: len(status()["workers"]) == 1)
    said = f"{name} was last heard .* ago, and did not shut down. It served orders."
    expect(page.locator(".advice li").first).to_contain_text(re.compile(said))
    (lost,) = ask("status")["lost_replicas"]
    assert (lost["replica"], lost["queues"]) == (name, ["orders"])
    assert re.match(f"The replica {said}", fleet.run("status").stdout.split("\n\n")[1])


def test_one_message_a_second_after_a_quiet_spell_reads_as_one(fleet, console, visit, status):
    fleet.write_app("""
        orders = Queue("orders", int)

        @orders.consumer()
        def ship(number, lease):
            record("done")
            if number:
                lease.enqueue_on_ack(orders, 1, delay="1s")
    """)
    orders = Queue("orders", int)
    orders.enqueue_many([0] * 8)
    fleet.start(renewal_period="300ms")
    quiet_from = fleet.wait_for("done", 8)[-1].time
    http = console()
    wait_until(lambda: time.time() > quiet_from + 14)

    orders.enqueue(1)
    fleet.wait_for("done", 12)

    assert 0.6 < status()["rates"]["processed"] < 1.2
    expect(visit(http).locator("[data-label='Done/s']")).to_have_text(
        re.compile(r"^(0\.[89]\d?|1\.[01])$")
    )
