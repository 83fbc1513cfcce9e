import json
import signal

from supervisor.reports.rates import rates
from tests.support.waiting import stays
from workers import Queue
from workers.broker.inspect.admin import QueueStats

COUNTS = ("ready", "running", "delayed", "dead", "paused")


def test_status_shows_each_state_and_who_holds_what(shop, fleet, ask, wait_until):
    orders = Queue("orders", dict)
    orders.enqueue({"id": -1})
    held = orders.enqueue_many([{"id": 100 + number} for number in range(5)])[:2]
    orders.enqueue({"id": 1}, delay="1h")
    replica = shop.start()
    shop.wait_for("start", 3)

    report = ask("status")

    queue = report["queues"]["orders"]
    assert [queue[name] for name in COUNTS] == [3, 2, 1, 1, False]
    assert [worker["pid"] for worker in queue["workers"]] == replica.workers()
    assert {lease["id"] for lease in queue["longest_held"]} == set(held)
    assert list(report["replicas"].values()) == [{"workers": 1, "slots": 2, "leased": 2}]
    page = fleet.run("status").stdout
    assert page.splitlines()[1].split()[:2] == ["orders", "3"]
    assert held[0] in page


def test_status_measures_a_rate(fleet, ask):
    fleet.write_app("""
        ticks = Queue("ticks", int)
        ticks.schedule("often", 1, every="20ms")
        ticks.consumer()(lambda number: record("tick"))
    """)
    fleet.start()
    fleet.wait_for("tick")

    queue = ask("status")["queues"]["ticks"]

    assert queue["rates"]["processed"] > 0
    assert [schedule["name"] for schedule in queue["schedules"]] == ["often"]


def test_a_rate_is_growth_over_time_even_after_totals_began_anew():
    def reading(at, **totals):
        return QueueStats(0, 0, 0, 0, 0, False, 0, totals, at)

    found = rates(reading(10, processed=100, errored=50), reading(12, processed=160, errored=4))

    assert found == {"processed": 30, "retried": 0, "errored": 2, "parked": 0}


def test_without_an_app_queues_and_groups_are_found_in_redis(fleet, client, ask):
    client.xadd("theirs", {"data": "1"})
    client.xgroup_create("theirs", "legacy", id="0")
    client.xreadgroup("legacy", "someone", {"theirs": ">"})
    client.set("not-a-queue", "1")
    for key in ("later", "{tagged}:later"):
        Queue(key, int).enqueue(1, delay="1h")

    queues = ask("status")["queues"]

    assert {key: (each["running"], each["delayed"]) for key, each in queues.items()} == {
        "theirs": (1, 0),
        "later": (0, 1),
        "{tagged}:later": (0, 1),
    }


def test_what_the_app_prints_does_not_spoil_the_json(fleet, ask):
    fleet.write_app('print("hello"); Queue("q", int)')

    assert list(ask("status")["queues"]) == ["q"]


def test_status_counts_jobs(fleet, ask):
    fleet.write_app("""
        from workers.jobs import JobManager, Report

        class Builds:
            launch = check = lambda self, job: Report.processing()

        builds = JobManager(int, Builds(), name="builds", max_running=1)
        builds.submit(1)
    """)

    (counts,) = ask("status")["jobs"].values()

    assert counts["pending"] == 1


def test_a_key_cannot_steer_the_terminal(fleet, client):
    client.xadd("red\x1b[31m\nline", {"data": "1"})

    assert "red\\x1b[31m\\nline" in fleet.run("status").stdout


def test_watch_outlasts_an_outage_and_ends_at_ctrl_c(shop, start_redis):
    server = start_redis()
    watcher = shop.start("status", "--watch", "--json", redis_url=server.url)
    watcher.wait_for_log('"ready": 0')

    server.stop()
    watcher.wait_for_log('{"error": ')
    with server.start().client() as client:
        client.xadd("orders", {"data": "{}"})
    watcher.wait_for_log('"ready": 1')
    watcher.signal(signal.SIGINT)

    assert watcher.wait() == 0
    assert all(json.loads(line) for line in watcher.log.splitlines())


def test_a_pause_holds_for_a_fleet_started_later_until_resume(shop, ask):
    ask("pause", "orders")
    ask("enqueue", "orders", '{"id": 1}')
    shop.start().wait_for_workers()

    assert ask("status")["queues"]["orders"]["paused"] is True
    stays(lambda: not shop.records("start"), 0.5)
    ask("resume", "orders")

    shop.wait_for("end", id=1)


def test_a_pause_doubts_the_key_only_if_nothing_waits(fleet):
    Queue("orders", int).enqueue(1, partition="eu")

    assert "is that the queue's key?" in fleet.run("pause", "ordrs").stderr
    assert fleet.run("pause", "orders").stderr == ""
