"""Workers that are replaced after so many messages or so much memory."""

from tests.faults.scenes import GROUP, consume, numbered, owners, wait_until_empty
from tests.support import is_alive, stays, wait_until


def test_500_respawns_leave_few_consumers_and_drop_nothing(fleet, queue, db):
    consume(
        fleet,
        """
        if message == "waiting":
            return Decision.RETRY
        if not released():
            time.sleep(0.1)
            lease.enqueue_on_ack(queue, message)
        """,
        "processes=10",
    )
    queue.enqueue_many(["plain", "waiting", *numbered(10)])
    db.xgroup_create("q", GROUP, 0)
    db.xreadgroup(GROUP, "plain", {"q": ">"}, count=1)
    replica = fleet.start(recycle_after_messages=1, visibility_timeout="10m")

    wait_until(lambda: replica.log.count("retired (recycle)") >= 500, timeout=150)
    fleet.release()

    wait_until(lambda: queue.length() == 2)
    wait_until(lambda: len(db.xinfo_consumers("q", GROUP)) <= 10 + 3)
    assert owners(db) == [b"plain", b"wq:waiting"]
    assert {run.delivery for run in fleet.records("start")} == {1}


def test_a_worn_worker_serves_until_its_successor_is_ready(fleet, queue):
    consume(
        fleet,
        options="lifespan=slow_for_successors",
        before="""
        @contextlib.contextmanager
        def slow_for_successors():
            record("booting")
            if released("first boot"):
                hold("successor")
            yield
        """,
    )
    queue.enqueue_many(numbered(9))
    fleet.start(recycle_after_messages=10)
    worn = fleet.wait_for("done", 9)[0].pid
    fleet.release("first boot")
    stays(lambda: len(fleet.records("booting")) == 1, 0.6)

    queue.enqueue("tenth")
    successor = fleet.wait_for("booting", 2)[1].pid

    queue.enqueue("meanwhile")
    fleet.wait_for("done", message="meanwhile", pid=worn)
    fleet.release("successor")
    wait_until(lambda: not is_alive(worn))
    queue.enqueue("afterwards")
    fleet.wait_for("done", message="afterwards", pid=successor)


def test_a_bloated_worker_is_relieved_at_once_and_finishes_its_message(fleet, queue):
    consume(
        fleet,
        """
        if message == "bloat":
            kept.append(b"x" * 300_000_000)
        """,
        "concurrency=2",
        before="kept = []",
    )
    queue.enqueue("held")
    replica = fleet.start(recycle_after_memory="250MB")
    fleet.wait_for("start")  # nothing starts once the worker is bloated
    queue.enqueue("bloat")
    (bloated,) = fleet.wait_for("done", message="bloat")
    wait_until(lambda: set(replica.workers()) - {bloated.pid})

    wait_until(lambda: queue.enqueue("probe") and fleet.records("done")[-1].pid != bloated.pid)
    assert is_alive(bloated.pid)
    fleet.release()
    wait_until(lambda: not is_alive(bloated.pid))
    assert [run.pid for run in fleet.records("done", message="held")] == [bloated.pid]
    wait_until_empty(queue)
    assert {run.delivery for run in fleet.records("start")} == {1}
