"""An idle worker sleeps, and whatever needs watching or reporting wakes it."""

import math
import threading
from dataclasses import replace
from time import monotonic

import pytest

from tests.support.scraping import scrape
from tests.support.servers import free_port
from tests.support.waiting import PATIENCE, stays, wait_until
from workers.broker.leases import LeaseStore
from workers.engine.health.watchdog import Watchdog
from workers.engine.shared.wakeup import Activity
from workers.telemetry import catalogue


def idle_engine(worker):
    wait_until(lambda: worker._engine.is_idle)
    return worker._engine


def test_the_watchdog_does_not_turn_while_there_is_no_work(queue, work, monkeypatch):
    turns, check = [], Watchdog._check
    monkeypatch.setattr(Watchdog, "_check", lambda self: turns.append(1) or check(self))
    queue.consumer(visibility_timeout="1s")(lambda message: None)
    idle_engine(work(queue))
    before = len(turns)

    stays(lambda: len(turns) == before > 0, 0.6)


def test_the_first_handler_after_a_pause_is_watched(queue, work, go, flavoured):
    running = []

    @queue.consumer()
    @flavoured
    def handle(message, lease):
        running.append((lease, engine.is_idle))
        go.wait(PATIENCE)

    engine = idle_engine(work(queue))
    message_id = queue.enqueue(1)
    ((lease, was_idle),) = wait_until(lambda: running)
    queue.cancel(message_id, running=True)

    assert not was_idle
    wait_until(lambda: lease.cancelled)
    go.set()
    wait_until(lambda: engine.is_idle)


def test_a_gate_is_never_asked_unwatched(queue, work):
    seen, engines = [], []

    def ready():
        seen.extend(engine.is_idle for engine in engines)
        return True

    queue.consumer(ready=ready)(lambda message: None)
    engines.append(idle_engine(work(queue)))
    queue.enqueue(1)

    assert not any(wait_until(lambda: seen))


@pytest.mark.parametrize("news", ["count", "limit", "outage", "stop"])
def test_news_ends_the_pause(queue, work, news):
    queue.consumer()(lambda message: None)
    engine = idle_engine(work(queue))
    reported = threading.Event()
    (parts,) = engine._queues
    engine._worker.host = replace(engine._worker.host, request_report=reported.set)
    parts.server.heartbeat.stop()  # it asks for reports too

    {
        "count": lambda: parts.context.metrics.count(catalogue.LOST),
        "limit": lambda: parts.context.condition.limited_by("rate"),
        "outage": lambda: parts.server.outage.failed("test", OSError("gone")),
        "stop": engine.stop_claiming,
    }[news]()

    assert reported.wait(PATIENCE)


def test_a_note_is_not_lost_on_a_watchdog_that_is_about_to_sleep():
    published = []
    activity = Activity(published.append)
    activity.note()
    assert not activity.sleep_unless_noted()

    watchdog = threading.Thread(target=activity.sleep_unless_noted, daemon=True)
    watchdog.start()
    wait_until(lambda: published == [math.inf])
    before = monotonic()
    activity.note()

    assert before <= published[1] <= monotonic()
    wait_until(lambda: not watchdog.is_alive())


def test_an_idle_fleet_still_publishes_its_renewals(fleet):
    fleet.write_app('Queue("jobs", int).consumer(visibility_timeout=2)(lambda message: None)')
    port = free_port()
    fleet.start(http=f"127.0.0.1:{port}").wait_for_log("ready:")

    wait_until(
        lambda: (scrape(port, "workqueue_lease_renewal_seconds_count", queue="jobs") or 0) >= 4
    )


def test_an_empty_queue_is_checked_and_not_polled(queue, work, monkeypatch):
    calls = []
    for name in ("polling", "checking"):
        monkeypatch.setattr(LeaseStore, name, noting(calls, name, getattr(LeaseStore, name)))
    queue.consumer(poll_interval="100ms")(lambda message: None)

    work(queue)

    wait_until(lambda: "checking checking checking polling" in " ".join(calls))


def test_the_check_finds_a_due_time_that_was_too_far_off_to_wake_anyone(queue, work, monkeypatch):
    monkeypatch.setattr("workers.engine.source.poll_schedule._IDLE_PERIODS", 10_000)
    seen = []
    queue.consumer(poll_interval="100ms", visibility_timeout="1h")(seen.append)
    idle_engine(work(queue))

    queue.enqueue(1, delay="1600ms")

    wait_until(lambda: seen == [1])


def noting(calls, name, method):
    return lambda *arguments, **named: calls.append(name) or method(*arguments, **named)
