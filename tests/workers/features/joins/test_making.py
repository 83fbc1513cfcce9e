"""Making a join: what it takes, what it refuses, and how it meets the other features."""

import asyncio
from collections.abc import Iterator
from datetime import date

import pytest

from tests.support import wait_until
from tests.support.tasks import leftovers
from tests.support.topologies import Cluster
from tests.workers.features.joins.scenes import Scene, ends_clean
from workers import ConfigurationError, InvalidMessageError, Join, JoinState, Queue, current_lease
from workers.features.joins.store import JoinStore
from workers.testing import RecordingLease, drain


def test_a_join_is_reusable(scene, client):
    join = scene.join(1, 2)
    assert join.enqueue().id != asyncio.run(join.aenqueue()).id
    drain(scene.tasks)
    assert (scene.calls, leftovers(client)) == ([("then", 2, 0, [10, 20])] * 2, [])


def test_members_and_callbacks_may_be_of_plain_queues(scene, client):
    pages, books, seen = Queue("pages", int), Queue("books", str), []
    pages.consumer()(lambda page, lease: seen.append(lease.join))

    @books.consumer()
    async def bind(title, lease):
        seen.append((title, lease.join, [result async for result in lease.join.aresults()]))

    members = [pages.prepare(0), *map(scene.member.prepare, range(50))]
    Join(members, then=books.prepare("atlas")).enqueue()
    drain(pages, books, scene.tasks)

    assert seen == [None, ("atlas", JoinState(51, 51, 0, "succeeded"), [None, *range(0, 500, 10)])]
    assert not leftovers(client)


def test_results_are_plain_json_in_the_members_order(scene):
    @scene.tasks.task
    async def dated(day: int) -> tuple[date, str]:
        return date(2026, 1, day), "é\N{ROCKET}"

    scene.join(dated.using(delay="1h").prepare(1), dated.prepare(2)).enqueue()
    drain(scene.tasks, skip_delays=True)

    assert scene.calls[0][3] == [["2026-01-01", "é\N{ROCKET}"], ["2026-01-02", "é\N{ROCKET}"]]


@pytest.mark.parametrize(("count", "size", "pages"), [(1100, 1, 2), (4, 600_000, 2)])
def test_results_are_read_a_page_at_a_time(redis_url, go, monkeypatch, count, size, pages):
    scene, run, reads = Scene(go, callbacks="merges"), JoinStore.run, []

    @scene.tasks.task
    def padded(number: int) -> str:
        return str(number).zfill(size)

    handle = scene.join(*map(padded.prepare, range(count))).enqueue()
    drain(scene.tasks, timeout=30)
    results = handle.state().results()
    monkeypatch.setattr(JoinStore, "run", lambda *a, **k: reads.append(a) or run(*a, **k))

    assert (next(results), len(reads)) == ("0".zfill(size), 1)
    assert list(results) == [str(number).zfill(size) for number in range(1, count)]
    assert len(reads) == pages


def test_members_keep_their_priority_partition_and_delay(redis_url, go, client):
    scene = Scene(go, ordered=True)
    using = scene.member.using
    members = [
        using(delay="1h", priority=9).prepare(4),
        using(partition="a").prepare(2),
        using(partition="a").prepare(3),
        using(priority=5).prepare(1),
    ]
    then = scene.callback.using(delay="1h", partition="a").prepare("then")
    handle = Join(members, then=then).enqueue()

    drain(scene.tasks, leave_delayed=True)
    assert (scene.started, handle.state().succeeded) == ([1, 2, 3], 3)

    drain(scene.tasks, skip_delays=True)
    assert (scene.calls, leftovers(client)) == ([("then", 4, 0, [40, 20, 30, 10])], [])


def test_a_callbacks_delay_counts_from_the_last_ending(scene, client):
    @scene.tasks.task
    def clock() -> int:
        seconds, micros = client.time()
        return seconds * 1000 + micros // 1000

    handle = Join([clock.prepare()], then=scene.callback.using(delay="1h").prepare("")).enqueue()
    drain(scene.tasks, leave_delayed=True)

    ((_, due),) = client.zrange("{jobs}:wq1:delayed", 0, -1, withscores=True)
    assert due > next(handle.state().results()) + 3_600_000


def test_a_join_made_with_an_ack_exists_once_and_may_lead_to_another(scene, client):
    runs = []

    @scene.tasks.task
    def split() -> None:
        members = map(scene.member.prepare, range(300))
        current_lease().enqueue_on_ack(Join(members, then=second_stage.prepare()))
        runs.append(client.zcard("{jobs}:wq1:joins"))
        assert len(runs) > 1

    @scene.tasks.task
    def second_stage() -> None:
        lease = current_lease()
        lease.enqueue_on_ack(scene.join(sum(lease.join.results())))

    split.enqueue()
    drain(scene.tasks, raise_errors=False, twice=True, timeout=30)

    assert set(runs) == {0}
    assert scene.calls == [("then", 1, 0, [100 * sum(range(300))])] * 2  # one, delivered twice
    assert not leftovers(client)


def test_one_ack_takes_ten_thousand_members(scene, client):
    pages = Queue("pages", int)

    @scene.tasks.task
    def split() -> None:
        lease = current_lease()
        lease.enqueue_on_ack(scene.join(*[pages.prepare(1)] * 10_000))
        with pytest.raises(InvalidMessageError, match="member counts as 4"):
            lease.enqueue_on_ack(scene.join(1))

    split.enqueue()
    drain(scene.tasks, timeout=30)
    assert (client.xlen("pages"), scene.started) == (10_000, [])


def test_a_recording_lease_records_joins_and_feeds_callbacks(scene):
    join = scene.join(1)
    with RecordingLease(join=JoinState(2, 1, 1, results=lambda: iter([7, None]))) as lease:
        scene.callback("otherwise")
        lease.enqueue_on_ack(join)
    assert (scene.calls, lease.joins) == ([("otherwise", 1, 1, [7, None])], [join])

    lease.retry()
    assert lease.joins == []


@pytest.mark.parametrize("option", ["dedup", "debounce"])
def test_a_member_that_another_message_might_replace_is_refused(scene, option):
    with pytest.raises(ConfigurationError, match=f"{option}=, since another message"):
        scene.join(scene.member.using(**{option: "key"}, delay=1).prepare(1))


def test_other_things_that_cannot_work_are_refused(scene, client, monkeypatch):
    @scene.tasks.task
    def lazy() -> Iterator[int]:
        return iter([])

    with pytest.raises(ConfigurationError, match="result of lazy cannot travel"):
        scene.join(lazy.prepare())
    with pytest.raises(TypeError, match=r"task\.prepare"):
        Join([], then=scene.callback)
    with pytest.raises(TypeError, match="not a Join"):
        scene.join(scene.join(1))
    monkeypatch.setattr("workers.api.join._MOST_MEMBERS", 2)
    with pytest.raises(ConfigurationError, match="2 members"):
        scene.join(1, 2, 3)
    assert not client.dbsize()


def test_a_queue_on_another_server_is_refused(scene, client, start_redis):
    elsewhere = Queue("pages", int, url=start_redis().url)
    with pytest.raises(ConfigurationError, match="'pages' is on another Redis"):
        scene.join(1, elsewhere.prepare(2)).enqueue()
    assert not client.dbsize()


def test_on_cluster_joins_and_steps_work_within_one_slot(start_redis, go, work):
    cluster = Cluster(start_redis)
    url = f"redis+cluster://127.0.0.1:{cluster.masters[0].port}"
    scene = Scene(go, "{shop}:parts", callbacks="{shop}:merges", url=url)

    @scene.tasks.task
    def stepped() -> int:
        return current_lease().step("{other}", lambda: 7)

    with pytest.raises(ConfigurationError, match="one hash tag"):
        scene.join(1, Queue("other", int, url=url).prepare(2)).enqueue()
    scene.join(1, stepped.prepare()).enqueue()
    work(scene.tasks), work(scene.callbacks)

    assert wait_until(lambda: scene.calls) == [("then", 2, 0, [10, 7])]


@pytest.mark.parametrize("value", ["", "{", "7", '{"id": "x", "home": {}}'])
def test_join_fields_that_another_program_garbled_are_ignored(redis_url, client, value):
    pages, seen = Queue("jobs", int), []
    pages.consumer()(lambda page, lease: seen.append(lease.join))
    client.xadd("jobs", {"data": 1, "wq1.join": value, "wq1.joined": value})
    drain(pages)
    ends_clean(client)
    assert seen == [None]
