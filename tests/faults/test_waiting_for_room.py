"""What would make a full Redis fuller waits, and what frees memory goes on."""

import pytest

from tests.faults.scenes import numbered
from tests.support import stays, wait_until
from workers import Join, Queue, TaskQueue, Worker, current_lease
from workers.jobs import JobManager, Report

LARGE = "x" * 300_000  # more than a full server is ever given
LIMIT = 1


@pytest.fixture
def tasks(server):
    return TaskQueue("q", url=server.url, keep_result="1h")


def stored(db):
    return sum(db.memory_usage(key, samples=0) or 0 for key in db.keys("*"))


@pytest.mark.parametrize("kind", ["result", "follow-up", "delayed", "join", "step"])
def test_it_waits_with_its_lease_and_runs_once(tasks, server, db, kind, caplog):
    mail, runs = Queue("mail", str, url=server.url), []

    @tasks.task
    def work(number: int) -> str:
        lease = current_lease()
        runs.append(number)
        if kind in ("follow-up", "delayed"):
            lease.enqueue_on_ack(mail, LARGE, delay=60 * (kind == "delayed"))
        elif kind == "join":
            lease.enqueue_on_ack(Join([mail.prepare(LARGE)], then=mail.prepare("")))
        elif kind == "step":
            lease.step("large", lambda: LARGE)
        return LARGE * (kind == "result")

    handle = work.enqueue(1)
    db.config_set("maxmemory", LIMIT)
    with Worker(tasks):
        wait_until(lambda: runs)
        stays(lambda: tasks.length() == 1 and stored(db) < len(LARGE), 0.7)
        assert handle.state().status == "processing"
        db.config_set("maxmemory", 0)
        handle.result(30)

    assert (runs, handle.state().failures) == ([1], 0)
    assert kind == "step" or "wait for room" in caplog.text


def test_the_messages_behind_it_still_free_memory(queue, db):
    done = []

    @queue.consumer()
    def handle(message, lease):
        if message in ("grows", LARGE + "shrinks"):
            lease.enqueue_on_ack(queue, LARGE)
        done.append(message[:5])

    queue.enqueue_many(["grows", LARGE + "shrinks", *numbered(50)])
    db.config_set("maxmemory", LIMIT)
    with Worker(queue):
        wait_until(lambda: len(done) == 53 and queue.length() == 1)
        db.config_set("maxmemory", 0)
        wait_until(lambda: not queue.length())


def test_a_worker_holds_only_so_many_and_redis_grows_only_so_far(queue, server, db):
    mail, runs = Queue("mail", str, url=server.url), []

    @queue.consumer()
    def handle(message, lease):
        runs.append(message)
        lease.enqueue_on_ack(mail, "x" * 10_000)

    queue.enqueue_many(numbered(2000))
    db.config_set("maxmemory", LIMIT)
    with Worker(queue):
        wait_until(lambda: len(runs) > 100)
        stays(lambda: len(runs) < 1300 and 0 < mail.length() <= 26, 0.7)
        db.config_set("maxmemory", 0)
        wait_until(lambda: not queue.length())

    assert len(runs) == mail.length() == 2000


def test_a_jobs_large_result_waits_too(server, db):
    launches = []

    class Backend:
        def launch(self, job):
            launches.append(job.id)
            return Report.succeeded(LARGE)

        check = launch

    jobs = JobManager(dict, Backend(), name="builds", url=server.url, check_interval="50ms")
    job_id = jobs.submit({})
    db.config_set("maxmemory", LIMIT)
    with Worker(jobs.queues[0]):
        wait_until(lambda: len(launches) > 1)
        assert stored(db) < len(LARGE)
        db.config_set("maxmemory", 0)
        assert jobs.wait(job_id, 30).result == LARGE
