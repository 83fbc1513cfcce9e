import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from tests.support import wait_until
from tests.support.scene import KEY
from workers import ConfigurationError, Queue, Worker, enqueue_all
from workers.testing import RecordingLease, drain

SOON = datetime.now(UTC) + timedelta(days=1)


@pytest.mark.parametrize(
    "options",
    [
        {"partition": ""},
        {"partition": 7},
        {"partition": b"a"},
        {"partition": "a" * 1025},
        {"priority": 101},
        {"priority": -101},
        {"priority": 1.5},
        {"priority": "high"},
        {"priority": True},
        {"debounce": ""},
        {"debounce": 7},
        {"debounce": "row", "dedup": "row"},
        {"debounce": "row", "at": SOON},
        {"debounce_max": "1m"},
        {"debounce_max": "1s", "debounce": "row", "delay": "2s"},
        {"expires": datetime(2100, 1, 1)},
    ],
    ids=lambda options: f"{options}"[:50],
)
def test_a_bad_option_is_refused_by_its_name(stage, client, options):
    scene = stage()
    for attempt in (scene.put, scene.prepare):
        with pytest.raises(ValueError, match=next(iter(options))):
            attempt("m", **options)
    assert client.dbsize() == 0


@pytest.mark.parametrize("option", ["expires", "debounce_max"])
@pytest.mark.parametrize("duration", ["soon", -1])
def test_a_bad_duration_is_refused(stage_queue, option, duration):
    with pytest.raises(ValueError, match="not a duration"):
        stage_queue().put("m", debounce="row", **{option: duration})


@pytest.mark.parametrize(
    "options",
    [
        {"partition_max_running": 2, "ordered": True},
        {"partition_max_running": 0},
        {"partition_rate": "fast"},
        {"ordered": "by tenant"},
    ],
    ids=str,
)
def test_a_bad_consumer_option_is_refused_by_its_name(stage, options):
    with pytest.raises(ConfigurationError, match=next(iter(options))):
        Worker(stage(**options).queue)


def test_none_is_the_same_as_leaving_an_option_out(stage_queue, client):
    options = dict.fromkeys(["partition", "priority", "debounce", "debounce_max", "expires"])
    message_id = stage_queue().put("m", **options)
    assert client.xrange(KEY) == [(message_id.encode(), {b"data": b"m"})]


def test_a_queue_that_uses_none_of_this_stores_nothing_for_it(stage_queue, client):
    scene = stage_queue(ordered=True)
    scene.put("m", priority=0)
    assert client.keys() == [KEY.encode()]
    assert scene.drain() == ["m"]
    scene.expect_nothing_left()


def test_any_text_names_a_partition_and_the_lease_tells_it(stage):
    names = ["a", "A", "a ", "0", "-", "{b}", "%7Bb%7D", 'é"\\\n\0:', "\0", "x" * 1024, None]
    scene = stage(ordered=True, partition_rate="9/50ms", concurrency=len(names))
    ids = [scene.put(str(number), partition=name) for number, name in enumerate(names)]
    with scene.holding():
        leases = [scene.lease(str(number)) for number in range(len(names))]
        assert [lease.partition for lease in leases] == names
        assert [lease.id for lease in leases] == ids
    scene.expect_nothing_left()


def test_a_recording_lease_has_a_partition():
    assert RecordingLease().partition is None
    assert RecordingLease(partition="a").partition == "a"


def test_headers_travel_through_the_backlog(stage):
    scene = stage(ordered=True)
    scene.put("m", partition="a", priority=1, expires="1h", headers={"tenant": "7"})
    with scene.holding():
        lease = scene.lease("m")
        assert (lease.headers, lease.delivery, lease.failures) == ({"tenant": "7"}, 1, 0)


def test_enqueue_many_takes_partition_priority_and_expires(stage_queue):
    scene = stage_queue(ordered=True)
    ids = scene.queue.enqueue_many(["a1", "a2"], partition="a", expires="1h")
    ids += scene.queue.enqueue_many(["b1", "b2"], partition="b", priority=1)
    ids += scene.queue.enqueue_many(["late"], expires=datetime.now(UTC) - timedelta(hours=1))
    assert len(set(ids)) == 5
    assert scene.drain()[0] == "b1"
    assert sorted(scene.started, key=lambda name: name[0]) == ["a1", "a2", "b1", "b2"]


@pytest.mark.parametrize("option", ["debounce", "debounce_max"])
def test_enqueue_many_refuses_debounce(stage_queue, client, option):
    with pytest.raises(TypeError, match=option):
        stage_queue().queue.enqueue_many(["m"], **{option: "1m"})
    assert client.dbsize() == 0


def test_every_way_to_enqueue_keeps_the_order_and_gives_a_new_id(stage):
    scene = stage(ordered=True, concurrency=4)
    again = scene.prepare("again", partition="a")
    ids = [again.enqueue(), *enqueue_all([scene.prepare("all", partition="a"), again])]
    ids.append(asyncio.run(scene.prepare("async", partition="a").aenqueue()))
    assert len(set(ids)) == 4
    assert scene.drain() == ["again", "all", "again", "async"]


def test_a_follow_up_joins_a_partition_of_another_queue(stage_queue):
    mail, seen = Queue("mail", str), []
    mail.consumer(ordered=True)(lambda name, lease: seen.append((name, lease.partition)))
    scene = stage_queue(lambda name, lease: lease.enqueue_on_ack(mail, name, partition="x"))
    scene.put("1"), scene.put("2")
    drain(scene.queue, mail)
    assert seen == [("1", "x"), ("2", "x")]


def test_a_schedule_takes_the_options(stage):
    scene = stage(ordered=True, concurrency=4)
    tick = scene.prepare("tick", partition="a", priority=1, expires="1h")
    scene.queue.schedule("often", tick, every="1s")
    with scene.holding():
        assert scene.lease("tick").partition == "a"


def test_a_queues_table_of_settings_takes_the_consumer_options(stage_queue, tmp_path):
    (tmp_path / "pyproject.toml").write_text(
        f"[tool.workqueue.queues.{KEY}]\n"
        'ordered = true\npartition_max_running = 1\npartition_rate = "2/h"\n'
    )
    scene = stage_queue(concurrency=4)
    scene.fill("a1 a2 a3")
    with scene.holding():
        scene.expect("a1")
        scene.let_go()
        wait_until(lambda: "a2" in scene.started)
        scene.expect_counts(ready=1)


def test_a_table_of_settings_cannot_contradict_the_code(stage_queue, tmp_path):
    table = f"[tool.workqueue.queues.{KEY}]\npartition_max_running = 2\n"
    (tmp_path / "pyproject.toml").write_text(table)
    with pytest.raises(ConfigurationError, match="ordered"):
        Worker(stage_queue(ordered=True).queue)


@pytest.mark.parametrize("huge", [2**63, 10**20])
def test_a_limit_that_no_count_could_reach_holds_nothing_back(stage_queue, huge):
    counts = dict.fromkeys(["max_running", "partition_max_running", "max_crashes"], huge)
    scene = stage_queue(**counts, rate=f"{huge}/s", partition_rate=f"{huge}/s")
    scene.fill("a1 a2")

    assert scene.drain() == ["a1", "a2"]


@pytest.mark.parametrize("option", ["partition", "dedup", "debounce", "headers"])
def test_a_lone_surrogate_is_refused_by_its_options_name(stage_queue, option):
    value = {"name": "a\ud800"} if option == "headers" else "a\ud800"

    with pytest.raises(ValueError, match=f"{option}= has a lone surrogate"):
        stage_queue().put("a1", **{option: value})
