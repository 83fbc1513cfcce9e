"""One message kills whoever runs it."""

import os
import signal

import pytest

from tests.faults.scenes import consume, dead_letters, messages, numbered, wait_until_empty
from tests.support import stays, wait_until

INNOCENT = numbered(99)
WITH_POISON = [*INNOCENT[:60], "poison", *INNOCENT[60:]]


def assert_only_the_poison_is_parked(fleet, server):
    (letter,) = dead_letters(server.url)
    assert (letter.data, letter.crashes, letter.failures) == (b"poison", 3, 0)
    assert "max_crashes" in letter.reason
    assert len(fleet.records("start", message="poison")) == 3
    assert set(messages(fleet.records("done"))) == set(INNOCENT)


@pytest.mark.parametrize(
    ("concurrency", "work"), [(8, "time.sleep(0.02)"), (1, "pass")], ids=["side by side", "batch"]
)
def test_only_the_guilty_message_is_parked(fleet, server, queue, concurrency, work):
    consume(
        fleet,
        f"""
        {work}
        if message == "poison":
            os.kill(os.getpid(), signal.SIGKILL)
        """,
        f"concurrency={concurrency}, visibility_timeout='10m'",
    )
    queue.enqueue_many(WITH_POISON)
    fleet.start()

    wait_until_empty(queue)

    assert_only_the_poison_is_parked(fleet, server)


def test_also_when_it_takes_the_whole_replica_down(fleet, server, queue):
    consume(fleet, "hold() if message == 'poison' else time.sleep(0.02)", "concurrency=8")
    queue.enqueue_many(WITH_POISON)
    fleet.settings |= {"visibility_timeout": 2, "poll_interval": "100ms"}

    for crashes in (1, 2, 3):
        replica = fleet.start()
        fleet.wait_for("start", crashes, message="poison")
        replica.kill()
    fleet.start()

    wait_until_empty(queue)
    assert_only_the_poison_is_parked(fleet, server)


def test_deploys_add_to_no_count(fleet, server, queue):
    consume(fleet, options="max_crashes=1, max_attempts=1")
    queue.enqueue("held")

    for delivery in (1, 2, 3):
        replica = fleet.start(drain_timeout="100ms")
        fleet.wait_for("start", delivery=delivery, failures=0)
        replica.stop()
    fleet.release()
    fleet.start()

    wait_until_empty(queue)
    assert messages(fleet.records("done")) == ["held"]
    assert dead_letters(server.url) == []


def test_what_a_batch_gives_back_was_never_delivered(fleet, queue):
    consume(fleet, options="max_crashes=1")
    queue.enqueue_many([*numbered(300), "held", *numbered(50, "behind")])
    first = fleet.start(drain_timeout="100ms")
    wait_until(lambda: fleet.records("start", message="held"))
    first.stop()
    fleet.release()
    fleet.start()

    wait_until_empty(queue)

    behind = [run for run in fleet.records("start") if run.message.startswith("behind")]
    assert [(run.delivery, run.failures) for run in behind] == [(1, 0)] * 50


def test_a_neighbour_is_cleared_once_the_culprit_is_parked(fleet, server, queue):
    consume(
        fleet,
        """
        if message == "poison":
            hold(f"death {lease.delivery}")
            os.kill(os.getpid(), signal.SIGKILL)
        """,
        "concurrency=2",
    )
    queue.enqueue_many(["poison", "held"])
    fleet.start()
    for delivery in (1, 2):
        fleet.wait_for("start", 2, delivery=delivery)
        fleet.release(f"death {delivery}")
    fleet.release("death 3")
    (alone,) = fleet.wait_for("start", message="held", delivery=3)

    os.kill(alone.pid, signal.SIGKILL)

    wait_until(lambda: queue.length() == 0 or fleet.records("start", delivery=4))
    assert [letter.data for letter in dead_letters(server.url)] == [b"poison"]


def test_a_gate_that_hangs_is_no_crash_of_a_message_that_runs_beside_it(fleet, server, queue):
    consume(
        fleet,
        "if lease.delivery == 1: open('began.released', 'w').close(); hold()",
        "concurrency=2, max_crashes=1, ready=gate, poll_interval='100ms'",
        before="""
        def gate():
            if released("began") and not released("hung"):
                open("hung.released", "w").close()
                hold("for ever")
            return True
        """,
    )
    queue.enqueue("m")
    replica = fleet.start(stall_timeout=1, drain_timeout="100ms")
    replica.wait_for_workers(2)
    stays(lambda: len(replica.workers()) == 2, 0.5)

    fleet.release()

    replica.wait_for_log("is killed to end a gate")
    assert (queue.length(), dead_letters(server.url)) == (0, [])
    assert [run.delivery for run in fleet.records("done")] == [1]
