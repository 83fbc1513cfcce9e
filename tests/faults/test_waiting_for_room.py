"""What would make a full Redis fuller waits, and what frees memory goes on."""

import pytest

from supervisor.reports.status import Monitor
from tests.faults.scenes import admin, consume, numbered
from tests.support import stays, wait_until
from tests.support.letters import clear_dead
from tests.support.tasks import status
from workers import Join, Queue, TaskQueue, Worker, current_lease, enqueue_all
from workers.jobs import JobManager, Report

LARGE = "x" * 300_000  # more than a full server is ever given
LIMIT = 1


@pytest.fixture
def tasks(server):
    return TaskQueue("q", url=server.url, keep_result="1h")


def status_of(server):
    return Monitor(1).report({"q": admin(server.url)})["queues"]["q"]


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
        wait_until(lambda: "waits for room" in status_of(server)["reason"])
        db.config_set("maxmemory", 0)
        handle.result(30)

    assert (runs, handle.state().failures) == ([1], 0)
    assert caplog.text.count("wait for room") == 1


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


def test_small_results_count_with_all_that_redis_needs_for_them(tasks, db):
    runs = []
    work = tasks.task(name="work")(lambda text: runs.append(text))
    enqueue_all(work.prepare("x" * 100) for _ in range(5000))
    db.config_set("maxmemory", LIMIT)

    with Worker(tasks):
        wait_until(lambda: len(runs) - (5000 - tasks.length()) > 100)
        stays(lambda: tasks.length() > 4000, 0.7)
        db.config_set("maxmemory", 0)


def test_to_delete_messages_frees_memory_though_their_states_would_be_kept(tasks, server, db):
    work, operator = tasks.task(name="work")(lambda number: None), admin(server.url)
    *ids, last = enqueue_all(work.prepare(number) for number in range(5000))
    before = stored(db)
    db.config_set("maxmemory", LIMIT)

    deleting = operator.act_on_messages("delete", dict.fromkeys(ids))
    next(deleting)
    db.config_set("maxmemory", 0)  # as the first have made room
    list(deleting)
    assert stored(db) < before / 10

    list(operator.act_on_messages("delete", {last: None}))
    assert work.handle(last).state().status == "cancelled"


@pytest.mark.parametrize("ending", ["expired", "cancelled"])
def test_only_the_first_that_end_without_running_keep_their_states(tasks, db, ending):
    work = tasks.task(name="work", expires="1ms")(lambda text: None)
    ids = enqueue_all(work.prepare("x" * 100) for _ in range(3000))
    before = stored(db)
    db.config_set("maxmemory", LIMIT)

    if ending == "cancelled":
        assert all(work.handle(each).cancel() for each in ids)
    else:
        with Worker(tasks):
            wait_until(lambda: not tasks.length())

    assert stored(db) < before
    assert (status(work.handle(ids[0])), status(work.handle(ids[-1]))) == (ending, None)


def test_steps_that_end_with_their_messages_do_not_stop_the_queue(queue, db):
    queue.consumer(concurrency=4)(
        lambda _, lease: lease.step("part", lambda: "x" * 30_000) and None
    )
    queue.enqueue_many(numbered(100))
    db.config_set("maxmemory", LIMIT)

    with Worker(queue):
        wait_until(lambda: not queue.length())


@pytest.mark.parametrize(
    ("kind", "step"), [("def", "lease.step"), ("async def", "await lease.astep")]
)
def test_a_run_that_waited_for_room_is_charged_no_timeout(fleet, server, queue, db, kind, step):
    consume(fleet, f"{step}('part', lambda: 'x' * {len(LARGE)})", "timeout=1, max_attempts=1", kind)
    queue.enqueue("healthy")
    db.config_set("maxmemory", LIMIT)
    fleet.start()

    fleet.wait_for("start", delivery=2)
    db.config_set("maxmemory", 0)

    assert fleet.wait_for("done")[0].failures == 0


def test_dead_letters_can_be_sent_back(queue, server, db):
    operator = admin(server.url)
    ids = queue.enqueue_many(numbered(3))
    list(operator.act_on_messages("park", dict.fromkeys(ids)))
    db.config_set("maxmemory", LIMIT)

    assert clear_dead(operator, "retry", ids) == ids
    assert queue.length() == 3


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
