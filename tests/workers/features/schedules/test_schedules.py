import threading
import time
from contextlib import ExitStack

import pytest

from tests.support import stays, wait_until
from workers import ConfigurationError, Queue, ReplyLostError
from workers.api.client import client_of
from workers.broker.producer import Producer
from workers.core.envelope import NO_METADATA
from workers.features.schedules import declared
from workers.features.schedules.declared import Schedule
from workers.features.schedules.rules import Every
from workers.features.schedules.scheduler import Scheduler, _Ticker

GO = NO_METADATA.around(b"go")
RECORD = "{reports}:wq1:schedule:daily"
HOUR = 3_600_000
YEARLY = Every(365 * 24 * HOUR)


def scheduler_threads():
    return [each for each in threading.enumerate() if each.name == "workqueue-schedules"]


@pytest.fixture
def start(redis_url, monkeypatch):
    """Start the scheduler of one more replica."""
    monkeypatch.setattr("workers.features.schedules.scheduler._PAUSE_AFTER_FAULT", 50)

    def start(rule, catch_up=True, url=None):
        schedule = Schedule(client_of(Queue("reports", str, url=url)), "daily", GO, rule, catch_up)
        scheduler = Scheduler([schedule])
        stack.callback(scheduler.stop)
        scheduler.start()
        return scheduler

    with ExitStack() as stack:
        yield start
    wait_until(lambda: not scheduler_threads())


def ticker_of(rule, catch_up=True):
    """One replica's part, to be turned by hand."""
    return _Ticker(Schedule(client_of(Queue("reports", str)), "daily", GO, rule, catch_up))


def fired_in(client, period):
    """The number of the period in which each message was stored, by Redis's clock."""
    return [int(entry.split(b"-")[0]) // period for entry, _ in client.xrange("reports")]


def assert_once_per_tick(client, period, first):
    last = int(client.hget(RECORD, "tick")) // period
    fired = fired_in(client, period)
    assert len(fired) == last - first + 1
    assert all(stored >= tick for tick, stored in enumerate(fired, first)), "a tick came early"


def was_down(client, rule):
    """Leave what a fleet would have left that last ran three years ago."""
    then = client.time()[0] * 1000 - 3 * YEARLY.period
    client.hset(RECORD, mapping={"rule": str(rule), "since": then, "tick": then})


def test_racing_replicas_fire_each_tick_once(client):
    barrier = threading.Barrier(6)
    tickers = [ticker_of(Every(50)) for _ in range(barrier.parties)]
    for ticker in tickers:
        ticker.tick_if_due()
    client.delete("reports")
    first = max(int(value or 0) for value in client.hmget(RECORD, "since", "tick")) // 50 + 1

    def race(ticker):
        for _ in range(10):
            time.sleep(0.05)
            barrier.wait()
            ticker.tick_if_due()

    threads = [threading.Thread(target=race, args=[ticker]) for ticker in tickers]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert client.xlen("reports") >= 10
    assert_once_per_tick(client, 50, first)


def test_a_new_schedule_waits_for_its_first_tick(start, client):
    start(YEARLY)
    wait_until(lambda: client.pttl(RECORD) > 30 * 24 * HOUR)
    stays(lambda: client.xlen("reports") == 0, 0.2)


def test_ticks_missed_while_the_fleet_was_down_give_one_message(start, client):
    was_down(client, YEARLY)
    for _ in range(4):
        start(YEARLY)
    wait_until(lambda: client.xlen("reports"))
    stays(lambda: client.xlen("reports") == 1, 0.3)
    assert client.xrange("reports")[0][1] == {b"data": b"go"}


def test_a_first_tick_that_the_fleet_slept_through_is_caught_up(client):
    time.sleep(2 * ticker_of(Every(200)).tick_if_due() / 1000 + 0.2)
    ticker_of(Every(200)).tick_if_due()
    assert client.xlen("reports") == 1


def test_without_catch_up_missed_ticks_are_dropped(client):
    was_down(client, YEARLY)
    ticker = ticker_of(YEARLY, catch_up=False)
    assert ticker.tick_if_due() == 0 < ticker.tick_if_due()
    assert client.xlen("reports") == 0


def test_without_catch_up_later_ticks_still_fire(start, client):
    was_down(client, Every(50))
    start(Every(50), catch_up=False)
    wait_until(lambda: client.xlen("reports") >= 3)


def test_a_changed_rule_is_not_caught_up(start, client):
    was_down(client, Every(HOUR))
    start(YEARLY)
    wait_until(lambda: client.hget(RECORD, "rule") == str(YEARLY).encode())
    stays(lambda: client.xlen("reports") == 0, 0.2)


def test_a_tick_of_both_the_old_rule_and_the_new_fires_once(start, client):
    start(Every(100))
    wait_until(lambda: client.xlen("reports"))
    first = int(client.hget(RECORD, "since")) // 100 + 1
    start(Every(200))
    wait_until(lambda: client.xlen("reports") >= 10)
    with client.pipeline() as together:
        last, length = together.hget(RECORD, "tick").xlen("reports").execute()
    assert length <= int(last) // 100 - first + 1


def test_the_rule_that_outlasts_a_deploy_is_the_one_that_redis_keeps(client):
    old, new = ticker_of(Every(HOUR)), ticker_of(YEARLY)
    was_down(client, Every(HOUR))
    old.tick_if_due()
    new.tick_if_due()
    client.hset(RECORD, "rule", str(Every(HOUR)))  # as each tick of the old replica does

    new.tick_if_due()

    assert client.hget(RECORD, "rule") == str(YEARLY).encode()


def test_a_tick_that_a_peer_fired_does_not_come_again_when_redis_loses_it(client):
    was_down(client, YEARLY)
    first, second = ticker_of(YEARLY), ticker_of(YEARLY)
    first.tick_if_due()
    second.tick_if_due()
    assert client.xlen("reports") == 1
    client.flushall()

    second.tick_if_due()

    assert client.xlen("reports") == 0


def test_a_lost_reply_does_not_fire_the_tick_again(start, client, monkeypatch, caplog):
    def lose_reply(*arguments):
        real_tick(*arguments)
        raise ReplyLostError("no reply")

    real_tick = Producer.store
    monkeypatch.setattr(Producer, "store", lose_reply)
    caplog.set_level("INFO")
    was_down(client, YEARLY)
    start(YEARLY)
    wait_until(lambda: "ticks again" in caplog.text)
    assert client.xlen("reports") == 1


def test_it_outlives_a_redis_that_restarts_empty(start, start_redis, caplog):
    server = start_redis()
    start(Every(50), url=server.url)
    with server.client() as client:
        wait_until(lambda: client.xlen("reports"))
    server.kill()
    wait_until(lambda: "schedule 'daily' of queue 'reports' cannot tick" in caplog.text)
    server.start()
    with server.client() as client:
        wait_until(lambda: client.xlen("reports") >= 3)
    assert caplog.text.count("cannot tick") == 1


def test_the_hosts_clock_plays_no_part(start, client):
    was_down(client, YEARLY)
    with pytest.importorskip("time_machine").travel(0):
        start(YEARLY)
        wait_until(lambda: client.xlen("reports") == 1)


def test_no_schedules_start_no_thread():
    Scheduler([]).start()
    assert not scheduler_threads()


def test_a_declaration_is_checked_at_once_and_needs_no_redis():
    queue = Queue("reports", int)
    queue.schedule("daily", 1, cron="@daily")
    with pytest.raises(ConfigurationError, match="declared twice"):
        Queue("reports", int).schedule("daily", 2, every="1h")
    with pytest.raises(ConfigurationError, match="'weekly' of queue 'reports': not a valid int"):
        queue.schedule("weekly", "many", cron="@weekly")
    with pytest.raises(ConfigurationError, match="its name must be text"):
        queue.schedule("", 1, every="1h")
    assert [each.name for each in declared.schedules(["reports"])] == ["daily"]
    assert declared.schedules(["others"]) == []


APP = """
    reports = Queue("reports", str)
    reports.consumer(ready=lambda: False)(lambda message: None)
    if not os.environ.get("REMOVED"):
        reports.schedule("daily", "go", every="200ms")
"""


def test_a_fleet_ticks_through_a_death_and_a_deploy_until_the_schedule_is_removed(fleet, client):
    def wait_for_more():
        wanted = client.xlen("reports") + 4
        wait_until(lambda: client.xlen("reports") >= wanted)

    fleet.write_app(APP)
    first, second = fleet.start(), fleet.start()
    first.wait_for_workers(), second.wait_for_workers()
    wait_for_more()
    first.kill()
    wait_for_more()
    fleet.start(env={"REMOVED": "yes"}).wait_for_workers()
    wait_for_more()
    assert second.stop() == 0

    length = client.xlen("reports")
    stays(lambda: client.xlen("reports") == length, 0.6)
    since, last = (int(value) // 200 for value in client.hmget(RECORD, "since", "tick"))
    assert length <= last - since
