"""A message takes down more than its own worker, as when a container runs out of memory."""

import os
import signal
import sys

import pytest

from tests.faults.scenes import admin, consume, dead_letters, messages
from tests.support import wait_until
from workers import Queue

QUICK = {"visibility_timeout": 1, "poll_interval": "100ms"}

# The poison asks for its replica to be killed, once the others have had time to begin beside it.
TWO_QUEUES = """
    def handle(message, lease):
        record("start", message=message, delivery=lease.delivery)
        if message == "poison":
            time.sleep(0.2)
            record("explodes")
            hold("never")
        {work}
        record("done", message=message)

    q, other = Queue("q", str), Queue("other", str)
    q.consumer({options})(handle)
    other.consumer(max_crashes=1)(handle)
"""


def restart_until_parked(fleet, server, start, replicas=1):
    """Be the orchestrator. Returns how many containers it had to replace."""
    running, kills = {each.name: each for each in (start() for _ in range(replicas))}, 0
    while True:
        wait_until(lambda: fleet.records("explodes")[kills:] or admin(server.url).stats().dead)  # noqa: B023
        if not (explosions := fleet.records("explodes")[kills:]):
            return kills
        running.pop(explosions[0].replica).kill()
        kills, successor = kills + 1, start()
        running[successor.name] = successor
        assert kills < 9, "it is never parked"


def assert_only_the_poison_is_parked(fleet, server, db, innocent):
    fleet.release()
    wait_until(lambda: db.xlen("q") + db.xlen("other") == 0)
    assert [letter.data for letter in dead_letters(server.url)] == [b"poison"]
    assert not db.exists("{other}:wq1:dead")
    assert set(messages(fleet.records("done"))) == set(innocent)


@pytest.mark.parametrize(
    ("options", "work", "replicas"),
    [
        # Whichever suspect starts first keeps the replica, and a slow boot changes their order.
        pytest.param("processes=3", "hold()", 1, marks=pytest.mark.alone),
        ("processes=2, concurrency=2", "time.sleep(0.6)", 2),
    ],
    ids=["neighbours that never end", "two replicas"],
)
def test_only_the_message_that_kills_the_container_is_parked(
    fleet, server, queue, db, options, work, replicas
):
    fleet.write_app(TWO_QUEUES.format(options=options + ", max_crashes=2", work=work))
    queue.enqueue_many(["a", "poison", "b"])
    Queue("other", str, url=server.url).enqueue("c")

    restart_until_parked(fleet, server, lambda: fleet.start(**QUICK), replicas)

    assert_only_the_poison_is_parked(fleet, server, db, "abc")


def test_also_among_workers_that_share_a_process(fleet, server, queue, db):
    fleet.write_app(TWO_QUEUES.format(options="max_crashes=1", work="hold()"))
    queue.enqueue("poison")
    Queue("other", str, url=server.url).enqueue("c")
    program = "from app import *\nwith Worker(other), Worker(q): hold('never')"

    def start():
        return fleet.launch([sys.executable, "-c", program], **QUICK)

    restart_until_parked(fleet, server, start)

    assert_only_the_poison_is_parked(fleet, server, db, "c")


def test_a_kill_that_a_neighbour_could_have_caused_parks_nothing(fleet, server, queue):
    consume(fleet, options="processes=2, max_crashes=1")
    queue.enqueue_many(["held victim", "held hog"])
    fleet.start(renewal_period="100ms", poll_interval="100ms")
    fleet.wait_for("start", 2)

    for delivery in (1, 2, 3):
        (run,) = fleet.wait_for("start", message="held victim", delivery=delivery)
        os.kill(run.pid, signal.SIGKILL)

    fleet.wait_for("start", message="held victim", delivery=4)
    assert dead_letters(server.url) == []
    assert len(fleet.records("start", message="held hog")) == 1


@pytest.mark.parametrize(
    ("death", "runs"), [("os._exit(1)", 1), ("os.kill(os.getpid(), signal.SIGKILL)", 7)]
)
def test_a_neighbour_that_never_ends_does_not_save_a_poison_message(
    fleet, server, queue, death, runs
):
    consume(fleet, f"if message == 'poison': {death}", "processes=3, max_crashes=1")
    queue.enqueue("held")
    fleet.start(renewal_period="20ms", poll_interval="100ms")
    fleet.wait_for("start")

    queue.enqueue("poison")
    fleet.wait_for("start", runs, message="poison")
    queue.enqueue("later")

    fleet.wait_for("done", message="later")
    (letter,) = wait_until(lambda: dead_letters(server.url))
    assert (letter.data, letter.crashes) == (b"poison", runs)
    assert len(fleet.records("start", message="held")) == 1


def test_a_busy_replica_makes_room_for_a_suspect_and_then_goes_on(fleet, server, queue):
    fleet.write_app("""
        @Queue("q", str).consumer(max_crashes=2)
        def poison(message):
            record("poison")
            os.kill(os.getpid(), signal.SIGKILL)

        other = Queue("other", str)

        @other.consumer(concurrency=2)
        def busy(message, lease):
            time.sleep(0.05)
            record("tick")
            lease.enqueue_on_ack(other, message)
    """)
    Queue("other", str, url=server.url).enqueue_many(["a", "b"])
    fleet.start()
    fleet.wait_for("tick")

    queue.enqueue("poison")

    (letter,) = wait_until(lambda: dead_letters(server.url))
    assert letter.crashes == len(fleet.records("poison")) <= 3
    fleet.wait_for("tick", len(fleet.records("tick")) + 4)
