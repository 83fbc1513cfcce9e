"""The relay that each replica runs."""

import json
import os
import signal

import pytest

from tests.support import free_port, wait_until
from tests.support.databases import on
from tests.support.scraping import scrape
from workers import Queue

APP = """
    import sqlalchemy
    from workers.contrib.sqlalchemy import Outbox

    engine = sqlalchemy.create_engine({url!r})
    outbox = Outbox(engine)

    @Queue("jobs", int).consumer()
    def handle(number):
        record("ran", number=number)
"""


def relay_of(replica):
    return next((pid for pid, title in replica.titles().items() if title.endswith("relay")), None)


@on("postgres")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_burst_first_relays_what_was_left(shop, queue, fleet, method):
    slow = "sqlalchemy.event.listen(engine, 'connect', lambda *_: time.sleep(2))"
    fleet.write_app(APP.format(url=shop.url) + f"\n    {slow}")
    shop.leave(queue.prepare(1))

    done = fleet.run("--burst", start_method=method)

    assert done.returncode == 0, done.stderr
    assert [each.number for each in fleet.records("ran")] == [1]


@on("postgres")
def test_it_outlasts_the_database_and_its_own_death(shop, queue, fleet, postgres_server):
    fleet.write_app(APP.format(url=shop.url))
    replica = fleet.start(http=f"127.0.0.1:{(port := free_port())}")
    wait_until(lambda: scrape(port, "workqueue_outbox_rows", queue="jobs") == 0)
    os.kill(relay_of(replica), signal.SIGKILL)
    replica.wait_for_log("the outbox's relay was killed by SIGKILL")

    postgres_server.stop()
    try:
        replica.wait_for_log("rows cannot leave the outbox in postgresql://127.0.0.1")
        wait_until(lambda: scrape(port, "workqueue_outbox_unreadable", queue="jobs") == 1)
    finally:
        postgres_server.start()
    shop.engine.dispose()
    shop.leave(queue.prepare(1))

    fleet.wait_for("ran")
    replica.wait_for_log("is relayed again")


def test_its_metrics_tell_of_the_rows_while_redis_is_out(shop, queue, fleet, start_redis):
    server, port = start_redis(), free_port()
    fleet.write_app(APP.format(url=shop.url))
    fleet.start(http=f"127.0.0.1:{port}", redis_url=server.url).wait_for_log("ready: ")
    server.stop()

    shop.leave(queue.prepare(1), queue.prepare(2))

    wait_until(lambda: scrape(port, "workqueue_outbox_rows", queue="jobs") == 2)
    assert scrape(port, "workqueue_outbox_age_max_seconds", queue="jobs") > 0
    server.start()
    fleet.wait_for("ran", 2)


def test_a_driver_that_holds_the_gil_delays_no_renewal_or_shutdown(shop, fleet):
    fleet.write_app(f"""{APP.format(url=shop.url)}
    import ctypes

    @sqlalchemy.event.listens_for(engine, "connect")
    def hang(*_):
        record("hangs")
        ctypes.PyDLL(None).sleep(100)

    @Queue("slow", int).consumer(visibility_timeout="3s", processes=2)
    def slow(number):
        record("started")
        ctypes.PyDLL(None).sleep(5)  # so the supervisor must have its lease renewed
        record("ended")
    """)
    Queue("slow", int).enqueue(1)
    replica = fleet.start(drain_timeout="10m")
    fleet.wait_for("hangs")

    fleet.wait_for("ended")

    assert replica.stop() == 0
    assert len(fleet.records("started")) == 1


def test_a_relay_that_hangs_is_replaced(shop, queue, fleet):
    fleet.write_app(f"""{APP.format(url=shop.url)}
    @sqlalchemy.event.listens_for(engine, "connect")
    def hang_once(*_):
        if not released():
            record("hangs")
            time.sleep(100)
    """)
    shop.leave(queue.prepare(1))
    replica = fleet.start(boot_timeout="8s")
    fleet.wait_for("hangs")
    fleet.release()

    fleet.wait_for("ran")

    assert "the outbox's relay has had no answer for 8s" in replica.log


def test_an_app_with_no_outbox_has_no_relay(fleet):
    fleet.write_app('Queue("jobs", int).consumer()(lambda number: None)')
    replica = fleet.start()
    replica.wait_for_log("ready: ")

    assert relay_of(replica) is None


def test_a_worker_in_the_apps_own_process_relays(shop, queue, work):
    ran = []
    queue.consumer()(lambda number: ran.append(number))
    shop.leave(queue.prepare(1))

    work(queue)

    wait_until(lambda: ran == [1])


def test_doctor_tells_what_waits_and_why(shop, queue, fleet):
    def finding():
        checks = json.loads(fleet.run("doctor", "--json").stdout)["checks"]
        return next((each["level"], each["found"]) for each in checks if each["check"] == "outbox")

    fleet.write_app(APP.format(url=shop.url))
    assert finding() == ("ok", f"0 rows in {shop.url} (workqueue_outbox)")

    shop.leave(queue.prepare(1))
    shop.change(created_at=0)
    level, found = finding()
    assert (level, found[:46]) == ("warning", "jobs has 1 message in the outbox, the oldest f")

    shop.outbox.table.drop(shop.engine)
    level, found = finding()
    assert (level, "call outbox.create_table()" in found) == ("error", True)
