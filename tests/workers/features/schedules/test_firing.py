"""How stored schedules fire: first turned by hand, and then by workers."""

import time
from datetime import UTC, datetime
from zoneinfo import available_timezones

import pytest
from hypothesis import given
from hypothesis import strategies as st

from supervisor.reports.status import Monitor
from tests.support import stays, wait_until
from tests.support.clock import SteppedClock
from tests.support.topologies import Cluster
from tests.support.waiting import PATIENCE
from workers import Pool, Queue, TaskQueue, Worker
from workers.broker.server import acl
from workers.features.schedules import timing
from workers.features.schedules.firing import Firing
from workers.features.schedules.rules import Every, read_rule, to_rule
from workers.features.schedules.scripts import Fire

RECORD, DUE = "{jobs}:wq1:schedule:", "{jobs}:wq1:schedules:due"
FIRING = "{jobs}:wq1:schedules:firing"


def payloads(client):
    return [int(fields[b"data"]) for _, fields in client.xrange("jobs")]


def before_its_fire(worker, action):
    """Have the action come between the worker's reading and its writing."""
    run = worker._run
    worker._run = lambda script: (isinstance(script, Fire) and action(), run(script))[1]


@pytest.fixture
def yearly(queue, make_due):
    """`yearly(*numbers)` stores overdue schedules, each named by its message."""

    def yearly(*numbers, **options):
        for number in numbers:
            queue.schedules.set(str(number), number, cron="@yearly", **options)
        make_due(*map(str, numbers))

    return yearly


@given(
    st.builds(to_rule, st.none(), st.integers(10, 3 * 10**12).map("{}ms".format), st.just("UTC"))
    | st.builds(
        to_rule,
        st.sampled_from(["@daily", "30 2 * * MON-fri", "*/5 * * * * *", "0 0 L * *"]),
        st.none(),
        st.sampled_from(sorted(available_timezones())),
    )
)
def test_a_rule_is_read_as_it_was_written(rule):
    assert str(read_rule(str(rule))) == str(rule)
    assert read_rule(str(rule)).after(1_800_000_000_000) == rule.after(1_800_000_000_000)


@given(st.sampled_from(["", "every ", "* * * * * "]), st.text("*/ .01-,smUTC\0é"))
def test_other_text_is_a_rule_or_says_that_it_is_none(opening, text):
    try:
        assert read_rule(opening + text).after(1000) > 1000
    except ValueError as error:
        assert "its rule cannot be read" in str(error)


@given(*[st.integers(1, 30_000)] * 5)
def test_ticks_are_taken_in_order_and_only_late_ones_merge(period, done, now, watched, behind):
    ticks = timing.next_ticks(Every(period), done, now, min(watched, now), min(behind, now))
    assert done < ticks.due <= ticks.through <= max(now, ticks.due)
    if ticks.due >= max(min(watched, now), now - 5000):
        assert (ticks.through, ticks.are_missed) == (ticks.due, False)


def test_missed_ticks_give_one_message_or_none(queue, client, yearly, firing):
    yearly(1)
    yearly(2, catch_up=False)
    worker = firing()
    for _ in range(3):
        worker.look()
    assert payloads(client) == [1]
    assert all(each.next > datetime.now(UTC) for each in queue.schedules.list())
    assert worker.due_at > time.monotonic()


def test_ticks_from_just_before_the_fleet_started_are_missed_too(queue, client, firing):
    queue.schedules.set("a", 1, every="10ms", catch_up=False)
    time.sleep(0.1)
    firing(watching_for=0).look()
    assert payloads(client) == []


def test_waiting_behind_other_schedules_is_no_miss(queue, client, firing):
    queue.schedules.set("a", 1, every="30s", catch_up=False)
    now = client.time()[0] * 1000
    due = now // 30_000 * 30_000 - 30_000
    client.hset(RECORD + "a", "since", due - 1)
    client.zadd(DUE, {"a": due})
    client.hset(FIRING, mapping={"firer": "wq:a:1", "taken_at": now + 1000, "behind": due})
    firing().look()
    assert payloads(client) == [1]
    assert not client.hexists(FIRING, "behind")


def test_of_two_workers_that_took_one_tick_only_one_fires_it(client, yearly, firing):
    yearly(1)
    slow = firing()
    before_its_fire(slow, lambda: (client.hset(FIRING, "taken_at", 0), firing("wq:b:1").look()))
    slow.look()
    assert payloads(client) == [1]


@pytest.mark.parametrize("edit", ["pause", "delete", "rule", "message"])
def test_an_edit_beats_a_tick_that_is_on_its_way(queue, client, yearly, firing, edit):
    yearly(1)
    edits = {
        "pause": lambda: queue.schedules.pause("1"),
        "delete": lambda: queue.schedules.delete("1"),
        "rule": lambda: queue.schedules.set("1", 1, cron="0 0 2 1 *"),
        "message": lambda: queue.schedules.set("1", 2, cron="@yearly"),
    }
    worker = firing()
    before_its_fire(worker, edits[edit])
    worker.look()
    assert payloads(client) == ([2] if edit == "message" else [])
    assert edit != "delete" or client.keys() == []


def test_the_ticks_of_a_pause_are_not_caught_up(queue, client, yearly, firing):
    yearly(1)
    queue.schedules.pause("1")
    queue.schedules.resume("1")
    client.zadd(DUE, {"1": 0})
    firing().look()
    assert payloads(client) == []


def test_a_batch_is_bounded_in_number_and_in_bytes(client, yearly, firing, make_due):
    yearly(*range(150))
    worker = firing()
    worker.look()
    assert client.xlen("jobs") == 100
    worker.look()
    assert sorted(payloads(client)) == list(range(150))

    for name in "abc":
        Queue("jobs", str).schedules.set(name, "x" * 600_000, cron="@yearly")
    make_due(*"abc")
    worker.look()
    assert client.xlen("jobs") == 152
    assert worker.due_at <= time.monotonic()


def test_others_leave_a_live_firer_alone_and_replace_a_silent_one(client, yearly, firing):
    yearly(1)
    firing().look()
    yearly(2)
    other = firing("wq:b:1")
    client.hset(FIRING, "taken_at", client.time()[0] * 1000 + 999)
    other.look()
    assert payloads(client) == [1]
    client.hincrby(FIRING, "taken_at", -3000)
    other.look()
    assert payloads(client) == [1, 2]


def test_broken_schedules_are_shown_and_harm_no_other(client, firing, make_due, caplog, admin):
    tasks = TaskQueue("jobs")
    kept, gone = (tasks.task(name=name)(lambda: None) for name in ("kept", "gone"))
    names = ["gone", "lost", "message", "rule", "type", "whole", "zone"]
    for name in names:
        tasks.schedules.set(name, (gone if name == "gone" else kept).prepare(), cron="@yearly")
    make_due(*names)
    client.hset(RECORD + "message", "message", "junk")
    client.hset(RECORD + "rule", "rule", b"each \xff day UTC")
    client.hset(RECORD + "zone", "rule", "0 0 1 1 * Mars/Olympus")
    client.set(RECORD + "type", "junk")
    client.delete(RECORD + "lost")

    worker = firing(tasks={"kept"})
    worker.look()

    problems = {each.name: each.problem for each in tasks.schedules.list()}
    assert (problems.pop("whole"), client.xlen("jobs")) == (None, 1)
    assert problems.pop("gone") == "its task is gone: no task is named 'gone'"
    assert problems.pop("zone").endswith("this host has no time zone 'Mars/Olympus'")
    assert problems.pop("message").startswith("its message cannot be enqueued")
    assert [each[:23] for each in problems.values()] == ["its rule cannot be read"] * 2
    assert worker.due_at > time.monotonic()
    assert "schedule 'gone' cannot tick (nor can 3 more)" in caplog.text
    (problem,) = Monitor(1).report({"jobs": admin})["queues"]["jobs"]["problems"][1:]
    assert problem["reason"].startswith(
        "has 4 schedules that cannot fire, such as 'gone': its task"
    )

    client.zadd(DUE, {"gone": 0})
    tasks.schedules.set("zone", kept.prepare(), cron="@yearly")
    assert tasks.schedules.delete("type")
    firing(tasks={"kept", "gone"}).look()
    assert client.xlen("jobs") == 2, "the tick waited for its task"
    assert [tasks.schedules.get(name).problem for name in ("gone", "zone")] == [None, None]
    tasks.schedules.pause("message")
    assert Monitor(1).report({"jobs": admin})["queues"]["jobs"]["troubled_schedules"]["count"] == 1


def test_an_expired_message_does_not_hold_back_the_next(queue, client, firing, make_due):
    queue.schedules.set("a", queue.prepare(1, expires="1ms"), cron="@yearly", overlap=False)
    first = queue.schedules.run("a")
    make_due("a")
    time.sleep(0.01)
    firing().look()
    assert queue.schedules.get("a").last_id != first


def test_each_tick_has_the_options_and_an_id_of_its_own(declare, work):
    endings = []
    tasks = declare(on_end=endings.append, ordered=True)
    double = tasks.task(name="double", max_running=1)(lambda number: 2 * number)
    call = double.using(partition="p", priority=3, delay="10ms", headers={"by": "clock"})
    tasks.schedules.set("a", call.prepare(4), every="50ms")
    work(tasks)

    wait_until(lambda: len({each.id for each in endings}) >= 3)
    assert {(each.result, each.headers["by"]) for each in endings} == {(8, "clock")}
    assert double.handle(tasks.schedules.get("a").last_id).result(PATIENCE) == 8


@pytest.mark.parametrize("kind", ["declared", "stored"])
def test_without_overlap_ticks_are_skipped_until_the_message_has_ended(
    queue, work, go, client, kind
):
    def ticks_pass():
        tick = int(client.hget(RECORD + "a", "tick"))
        wait_until(lambda: int(client.hget(RECORD + "a", "tick")) > tick + 100)

    runs = []

    @queue.consumer(concurrency=4, backoff="300ms")
    def handle(message, lease):
        runs.append(lease.id)
        if go.wait(PATIENCE) and len(runs) == 1:
            raise ValueError("once")

    add = queue.schedule if kind == "declared" else queue.schedules.set
    add("a", 1, every="20ms", overlap=False)
    work(queue)
    wait_until(lambda: runs)
    ticks_pass()
    assert len(runs) == queue.length() == 1
    go.set()
    wait_until(lambda: len(runs) >= 3)
    assert runs[0] == runs[1] != runs[2]


@pytest.mark.parametrize("kind", ["declared", "stored"])
def test_a_pause_stops_it_and_a_resume_starts_it(queue, work, kind):
    queue.consumer()(lambda message: None)
    (queue.schedule if kind == "declared" else queue.schedules.set)("a", 1, every="20ms")
    work(queue)
    wait_until(lambda: queue.schedules.get("a").last)
    queue.schedules.pause("a")
    last = queue.schedules.get("a").last
    stays(lambda: queue.schedules.get("a").last == last, 0.2)
    queue.schedules.resume("a")
    wait_until(lambda: queue.schedules.get("a").last > last)


@pytest.mark.parametrize("state", ["idle", "full", "gated", "paused", "limited", "pooled"])
def test_a_worker_hears_of_a_new_schedule_whatever_it_does(
    queue, work, go, admin, no_polling, monkeypatch, state
):
    monkeypatch.setattr("workers.features.schedules.firing._BETWEEN_LOOKS_WHILE_AWAY", 0.3)
    options = {"gated": {"ready": lambda: False}, "limited": {"max_running": 1, "concurrency": 2}}
    queue.consumer(**options.get(state, {}))(lambda _: go.wait(PATIENCE) and None)
    other = Queue("other", int)
    other.consumer()(lambda message: None)
    admin.set_paused(state == "paused")
    worker = work(Pool("both", [other, queue]) if state == "pooled" else queue)
    if state in ("full", "limited"):
        queue.enqueue(0)
        wait_until(lambda: admin.stats().running)
    elif state != "gated":
        wait_until(lambda: worker._engine._queues[-1].feed.fetcher.last_poll.now)

    queue.schedules.set("a", 1, every="50ms", catch_up=False)

    wait_until(lambda: queue.length() >= 4)


def test_a_schedule_costs_nothing_until_it_is_due(queue, work, monkeypatch, client):
    looks = []
    monkeypatch.setattr(Firing, "look", looks.append)
    queue.consumer(poll_interval="20ms")(lambda message: None)
    queue.schedules.set("a", 1, every="36500d")
    firing = work(queue)._engine._queues[0].feed.fetcher.firing
    wait_until(lambda: firing._next)
    bell = client.keys("*bell:wq:*")[0]

    queue.schedules.set("b", 1, every="36500d")

    assert all(fields == {b"nudge": b"1"} for _, fields in client.xrange(bell))
    stays(lambda: not looks, 0.3)


def test_a_full_server_drains_and_then_fires(start_redis, work, caplog):
    server, seen = start_redis(), []
    queue = Queue("jobs", int, url=server.url)
    queue.consumer()(seen.append)
    queue.schedules.set("a", 1, every="50ms")
    work(queue)
    wait_until(lambda: seen)
    with server.client() as db:
        db.config_set("maxmemory", 1)
        wait_until(lambda: "schedules cannot tick" in caplog.text and not queue.length())
        queue.schedules.pause("a")
        queue.schedules.resume("a")
        before = len(seen)
        db.config_set("maxmemory", 0)
    wait_until(lambda: len(seen) > before)
    assert queue.schedules.get("a").problem is None


def test_it_goes_on_after_the_clock_steps_back(tmp_path, start_redis):
    clock, seen = SteppedClock(tmp_path), set()
    with clock.installed():
        server = start_redis()
    queue = Queue("jobs", int, url=server.url)
    queue.consumer()(seen.add)
    for number in range(3):
        queue.schedules.set(str(number), number, every="100ms")
    with Worker(queue):
        wait_until(lambda: len(seen) == 3)
        clock.step(-3600)
        stepped = datetime.fromtimestamp(time.time() - 1800, UTC)
        wait_until(lambda: all(each.last < stepped for each in queue.schedules.list()))
    server.stop()  # a kill would leave libfaketime's shared memory behind


def test_on_a_cluster_with_the_least_acl(start_redis):
    cluster, seen = Cluster(start_redis), set()
    for node in cluster.masters:
        with node.client() as db:
            keys = "~jobs", "~{jobs}:wq1:*"
            db.execute_command("ACL", "SETUSER", "least", "on", ">pw", *keys, *acl.RULES)
    queue = Queue("jobs", int, url=f"redis+cluster://least:pw@127.0.0.1:{node.port}")
    queue.consumer()(seen.add)
    queue.schedule("{a}", 1, every="50ms", overlap=False)
    with Worker(queue):
        queue.schedules.set("{b}", 2, every="50ms", overlap=False)
        wait_until(lambda: seen == {1, 2})
        for name in "{a}", "{b}":
            queue.schedules.pause(name)
            queue.schedules.resume(name)
            queue.schedules.run(name)
        assert [each.problem for each in queue.schedules.list()] == [None, None]
        assert queue.schedules.delete("{b}")


def test_a_fleet_fires_each_tick_once_through_the_death_of_the_firer(fleet, client, admin):
    def wait_for_more():
        wanted = client.xlen("jobs") + 15
        wait_until(lambda: client.xlen("jobs") >= wanted)

    fleet.write_app('Queue("jobs", int).consumer(processes=2)(lambda message: None)')
    admin.set_paused(True)
    replicas = [fleet.start(), fleet.start()]
    wait_until(lambda: len(admin.roster().workers) == 4)
    schedules = Queue("jobs", int).schedules
    for number in range(3):
        schedules.set(str(number), number, every="100ms")
    wait_for_more()
    firer = client.hget(FIRING, "firer").decode()
    (pid,) = [each.pid for each in admin.roster().workers if each.name == firer]
    next(each for each in replicas if pid in each.workers()).kill()
    wait_for_more()

    with client.pipeline() as together:
        for number in range(3):
            together.hmget(RECORD + str(number), "since", "tick")
        *records, entries = together.xrange("jobs").execute()
    for number, (since, tick) in enumerate(records):
        ticks = range((int(since) // 100 + 1) * 100, int(tick) + 1, 100)
        stored = [int(e.split(b"-")[0]) for e, fields in entries if int(fields[b"data"]) == number]
        is_merged = any(at - due > timing.LATE_BUT_NOT_MISSED for at, due in zip(stored, ticks))  # noqa: B905
        assert len(stored) == len(ticks) or (is_merged and len(stored) < len(ticks))
        assert all(at >= due for at, due in zip(stored, ticks, strict=False)), "a tick came early"
