"""Very many messages at one instant, entries that vanish, and clocks that disagree."""

from datetime import UTC, datetime

import pytest

from tests.faults.scenes import GROUP, admin, consume, numbered, owners, wait_until_empty
from tests.support import stays, wait_until

FLOOD = 100_000


def fall_due(queue, db):
    queue.enqueue_many(numbered(FLOOD), at=datetime(2100, 1, 1, tzinfo=UTC))
    db.zunionstore("{q}:wq1:delayed", {"{q}:wq1:delayed": 0})  # their time has come


def expire(queue, db):
    queue.enqueue_many(numbered(FLOOD))
    db.xgroup_create("q", GROUP, 0)
    while db.xreadgroup(GROUP, "gone", {"q": ">"}, count=10_000):
        pass


@pytest.mark.parametrize("flood", [fall_due, expire])
def test_a_flood_drains_in_small_steps(fleet, server, queue, db, flood):
    fleet.write_app("Queue('q', str).consumer(visibility_timeout=3)(lambda message: None)")
    flood(queue, db)
    fleet.start()

    # A client gets its turn only between scripts, so each count that it sees is a pause.
    seen = set()

    def is_drained():
        delayed, entries = db.pipeline().zcard("{q}:wq1:delayed").xlen("q").execute()
        if flood is expire:
            holders = db.xpending("q", GROUP)["consumers"]
            seen.add(sum(each["pending"] for each in holders if each["name"] == b"gone"))
        else:
            seen.add(delayed)
        return delayed + entries == 0

    wait_until(is_drained, timeout=120)
    assert len(seen) > 20
    assert admin(server.url).stats().totals == {"processed": FLOOD}


@pytest.mark.parametrize("holder", ["a dead consumer", "a retry", "a running handler"])
def test_an_entry_deleted_while_pending_is_cleared(fleet, queue, db, holder):
    consume(fleet, "if message == 'a retry': return Decision.RETRY", "visibility_timeout=2")
    entry = queue.enqueue("held" if holder == "a running handler" else holder)
    if holder == "a dead consumer":
        db.xgroup_create("q", GROUP, 0)
        db.xreadgroup(GROUP, "gone", {"q": ">"})
        db.xdel("q", entry)
    replica = fleet.start(poll_interval="100ms")
    if holder != "a dead consumer":
        fleet.wait_for("start")
        wait_until(lambda: holder != "a retry" or owners(db) == [b"wq:waiting"])
        db.xdel("q", entry)
        stays(lambda: replica.running, 0.7)  # a renewal meets the gap
    fleet.release()

    wait_until(lambda: owners(db) == [])

    queue.enqueue("next")
    fleet.wait_for("done", message="next")
    assert len(fleet.records("start")) == (1 if holder == "a dead consumer" else 2)


def test_hosts_whose_clocks_differ_by_minutes_change_nothing(fleet, queue):
    consume(
        fleet,
        """
        if message.startswith("held"):
            queue.enqueue(f"delayed {time.monotonic() + 1:.3f}", delay=1)
        if message.startswith("retry") and lease.delivery == 1:
            lease.retry_after(1)
        """,
        "visibility_timeout=2, poll_interval='100ms'",
        before="""
        skew, true_time = float(os.environ["SKEW"]), time.time
        time.time = lambda: true_time() + skew
        time.time_ns = lambda: int(time.time() * 1e9)
        """,
    )
    queue.enqueue_many(["held a", "held b"])
    for count, skew in enumerate((600, -600), start=1):
        fleet.start(env={"SKEW": skew})
        fleet.wait_for("start", count)
    stays(lambda: len(fleet.records("start")) == 2, 3)

    queue.enqueue_many(numbered(4, "retry"))
    fleet.release()

    runs = fleet.wait_for("start", 2 + 2 + 4 * 2)
    wait_until_empty(queue)
    assert len(fleet.records("start")) == 12
    assert not any(run.lost for run in fleet.records("done"))
    for run in runs:
        if run.message.startswith("delayed"):
            assert run.clock >= float(run.message.split()[1]) - 0.005
        if run.delivery == 2:
            assert run.clock >= fleet.records("start", message=run.message)[0].clock + 1
