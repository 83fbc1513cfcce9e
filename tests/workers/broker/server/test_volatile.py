"""Under `volatile-*` a full server drops keys that have a TTL, and must drop none that matters."""

import pytest

from tests.support import wait_until
from tests.workers.jobs.scripted import Scripted
from workers import Join, TaskQueue, UnknownMessageError, Worker
from workers.broker.server import eviction
from workers.jobs import JobManager, Report, UnknownJobError


@pytest.fixture
def db(server):
    with server.client() as client:
        client.config_set("maxmemory", "1gb")
        client.config_set("maxmemory-policy", "volatile-lru")
        yield client


def evict_all(db):
    db.config_set("maxmemory", 1)
    wait_until(lambda: not db.info("keyspace")["db0"]["expires"])
    db.config_set("maxmemory", "1gb")


def declare(server, keep, **options):
    tasks = TaskQueue("q", url=server.url, keep_result=keep, **options)
    jobs = JobManager(
        dict, Scripted(launch=[Report.succeeded(7)]), name="b", url=server.url, keep_for=keep
    )
    return tasks, tasks.task(name="double")(lambda number: 2 * number), jobs


def test_what_is_kept_outlasts_a_full_server(server, db):
    tasks, double, jobs = declare(server, "1h", rate="100/h", partition_rate="100/h")
    tasks.schedule("yearly", double.prepare(0), cron="@yearly")
    once = double.using(dedup="once", dedup_for="1h", partition="a")
    with Worker(tasks), Worker(jobs.queues[0]):
        handle, job_id = once.enqueue(4), jobs.submit({})
        join = Join([double.using(delay="1h").prepare(1)], then=double.prepare(1)).enqueue()
        assert (handle.result(30), jobs.wait(job_id, 30).result, join.cancel()) == (8, 7, True)
        wait_until(lambda: db.exists("{q}:wq1:schedule:yearly") and not jobs.queues[0].length())

        evict_all(db)

        assert (handle.result(30), jobs.get(job_id).result) == (8, 7)
        assert (once.enqueue(5).id, join.state().status) == (handle.id, "cancelled")
        others = "schedule:yearly", "starts", "starts:a"
        assert db.exists(*(f"{{q}}:wq1:{name}" for name in others)) == 3
        assert db.exists("{b}:pending::wq1:jobs:succeeded")


def test_it_lasts_no_longer_for_that_even_with_no_worker(server, db):
    tasks, double, jobs = declare(server, "1s")
    once = double.using(dedup="once", dedup_for="1s")
    with Worker(tasks), Worker(jobs.queues[0]):
        handle, job_id = once.enqueue(4), jobs.submit({"id": "job"})
        wait_until(lambda: not tasks.length() and not jobs.queues[0].length())
    ended_at = db.time()[0]
    wait_until(lambda: db.time()[0] > ended_at + 1)

    with pytest.raises(UnknownMessageError):
        handle.state()
    with pytest.raises(UnknownJobError):
        jobs.get(job_id)
    assert once.enqueue(5).id != handle.id
    assert jobs.get(jobs.submit({"id": "job"})).status == "pending"


def test_workers_delete_it_when_its_time_is_up(server, db):
    tasks, double, _ = declare(server, "100ms")
    for number in range(1500):  # more than one sweep deletes
        double.enqueue(number)

    with Worker(tasks):
        wait_until(lambda: not tasks.length())
        wait_until(lambda: not db.keys("*:result:*") and not db.exists("{q}:wq1:expiring"))


def test_workers_follow_a_change_of_the_policy(server, db, monkeypatch):
    monkeypatch.setattr(eviction, "_CHECK_PERIOD", 0)
    tasks, double, _ = declare(server, "1h", visibility_timeout="1s")

    def has_ttl():
        handle = double.enqueue(1)
        handle.result(30)
        return db.pttl(f"{{q}}:wq1:result:{handle.id}") > 0

    with Worker(tasks):
        assert not has_ttl()
        db.config_set("maxmemory-policy", "noeviction")
        wait_until(has_ttl)
