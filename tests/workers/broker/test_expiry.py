import logging
from datetime import UTC, datetime, timedelta

import pytest

from tests.support import free_port, wait_until
from tests.support.scene import KEY, fail, reject, retry_in
from tests.support.scraping import scrape
from workers import Queue, TaskFailedError, enqueue_all

PAST = datetime(2020, 1, 1, tzinfo=UTC)
# Long enough for a worker that is already running to start the message on a busy machine.
BRIEF = 0.4


@pytest.mark.parametrize(
    "options",
    [{}, {"partition": "a"}, {"priority": 1}, {"debounce": "k"}, {"dedup": "k"}, {"delay": "1ms"}],
    ids=str,
)
def test_an_expired_message_is_dropped_logged_and_counted(stage, options, caplog):
    caplog.set_level(logging.INFO)
    scene = stage()
    expired = scene.put("private text", expires="1ms", **options)
    scene.put("in time", expires="1h")
    scene.outwait(0.005)
    assert scene.drain() == ["in time"]
    assert scene.admin.stats().totals == {"processed": 1, "expired": 1}
    (line,) = [record for record in caplog.records if "expired" in record.getMessage()]
    assert line.message_id == expired
    assert "private text" not in caplog.text
    scene.expect_status(expired, "expired")
    scene.expect_nothing_left()


def test_a_datetime_is_the_moment_of_expiry_whatever_the_delay(stage):
    scene = stage()
    scene.put("late", expires=PAST), scene.put("late too", expires=PAST, delay="10ms")
    scene.put("in time", expires=datetime.now(UTC) + timedelta(hours=1))
    assert scene.drain() == ["in time"]


@pytest.mark.parametrize("option", ["delay", "at"])
def test_a_duration_counts_from_the_first_due_time(stage_queue, option):
    scene = stage_queue()
    wait = timedelta(seconds=BRIEF + 0.05)
    with scene.holding():
        scene.put(
            "m", expires=BRIEF, **{option: datetime.now(UTC) + wait if option == "at" else wait}
        )
        scene.expect("m")


def test_a_duration_counts_from_each_enqueue_of_a_prepared_message(stage_queue):
    scene = stage_queue()
    prepared = scene.prepare("m", expires=BRIEF)
    with scene.holding():
        scene.outwait(BRIEF)
        prepared.enqueue()
        scene.expect("m")


def test_a_run_may_outlast_the_expiry_but_is_not_repeated(stage):
    scene = stage(ordered=True, concurrency=4, backoff="1h")
    with scene.holding():
        ids = scene.fill("a1 b1 c1 d1", expires=BRIEF)
        scene.fill("b2 d2")
        scene.end("d1", retry_in("1h"))  # which waits only until the expiry
        scene.outwait(BRIEF)
        scene.expect("a1 b1 c1 d2")
        scene.end("a1"), scene.end("b1", fail), scene.end("c1", retry_in(0))
        scene.expect("b2 d2")
    for name, status in {"a1": "succeeded", "b1": "expired", "d1": "expired"}.items():
        scene.expect_status(ids[name], status)
    assert scene.admin.stats().totals["expired"] == 3
    scene.expect_nothing_left()


def test_a_message_that_expires_behind_another_in_the_same_worker_is_not_started(stage_queue):
    def handle(name, lease):
        if name == "slow":
            scene.outwait(0.1)  # well past what a busy worker may mistake the time by

    scene = stage_queue(handle)
    enqueue_all([scene.prepare("quick")] * 500)  # so that the worker claims in batches
    with scene.holding():
        scene.let_go()
        scene.expect_counts()
        enqueue_all([scene.prepare("slow"), scene.prepare("late", expires="15ms")])
        scene.expect_counts()
    assert "late" not in scene.started


def test_sending_a_dead_letter_back_clears_its_expiry(stage):
    scene = stage()
    with scene.holding():
        parked = scene.put("m", expires=BRIEF, partition="a")
        scene.end("m", reject)
        scene.outwait(BRIEF)
        scene.expect_status(parked, "failed")
        scene.send_back(parked)
        scene.expect("m")


def test_an_expired_message_frees_its_dedup_key(stage):
    scene = stage()
    expired = scene.put("late", expires=PAST, dedup="key")
    scene.drain()
    assert scene.put("again", dedup="key") != expired


def test_an_expired_message_uses_up_no_rate(stage):
    scene = stage(partition_rate="1/h", rate="1/h")
    scene.fill("a1 a2", expires=PAST), scene.fill("a3")
    assert scene.drain(timeout=5) == ["a3"]


def test_more_expired_messages_than_one_poll_handles_are_all_dropped(stage_queue):
    scene = stage_queue(ordered=True)
    scene.queue.enqueue_many(["late"] * 450, partition="a", expires=PAST)
    scene.fill("a1")
    assert scene.drain() == ["a1"]
    assert scene.admin.stats().totals["expired"] == 450
    scene.expect_nothing_left()


@pytest.mark.parametrize("stage", ["task"], indirect=True)
def test_the_result_of_an_expired_task_is_an_error(stage):
    scene = stage()
    handle = scene.task.using(expires=PAST).enqueue("m")
    with scene.holding(), pytest.raises(TaskFailedError, match="expired"):
        handle.result(timeout=30)
    assert not handle.cancel()


def test_the_metrics_count_expired_messages_and_what_is_held_back(fleet):
    fleet.write_app("""
        Queue("q", str).consumer(ordered=True, concurrency=4)(lambda name: hold())
    """)
    queue, port = Queue(KEY, str), free_port()
    queue.enqueue_many(["late"] * 2, partition="a", expires=PAST)
    queue.enqueue_many(["m"] * 4, partition="a")
    queue.enqueue("later", partition="a", delay="1h")
    fleet.start(http=f"127.0.0.1:{port}")

    wait_until(lambda: scrape(port, "workqueue_messages_total", outcome="expired") == 2)
    gauges = {"ready": 3, "running": 1, "delayed": 1, "entries": 1}
    wait_until(lambda: {name: scrape(port, f"workqueue_{name}") for name in gauges} == gauges)


def test_an_expired_message_does_not_stand_for_a_new_one(stage):
    scene = stage()
    scene.put("old", dedup="k", expires=PAST)
    new = scene.put("new", dedup="k", expires="1h")
    assert scene.put("duplicate", dedup="k") == new
    assert scene.drain() == ["new"]
    scene.expect_nothing_left()
