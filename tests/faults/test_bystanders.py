"""To stop one handler, its worker is killed. That must cost no other handler anything."""

import signal

import pytest

from tests.faults.scenes import consume, dead_letters, messages, numbered, wait_until_empty
from tests.support import is_alive, stays, wait_until
from workers import TaskQueue

TASKS = """
import ctypes
from workers import TaskQueue, current_lease

tasks = TaskQueue("q", concurrency={concurrency}, max_attempts=1, max_crashes=1)

@tasks.task(timeout="300ms")
def hang(name: str):
    record("start", message=name)
    os.read(os.pipe()[0], 1)

@tasks.task
def long(name: str):
    record("start", message=name)
    hold(name)
    if name == "greedy":
        ctypes.PyDLL(None).sleep(2)
    current_lease().step("last", lambda: None)
    record("done", message=name, stopping=current_lease().stopping)
    if name == "failing":
        raise KeyError

@tasks.task
def quick(name: str):
    record("done", message=name)
"""


@pytest.fixture
def send(server):
    tasks = TaskQueue("q", url=server.url)

    def function(name: str): ...

    declared = {name: tasks.task(name=name)(function) for name in ("hang", "long", "quick")}
    return lambda task, name: declared[task].enqueue(name)


@pytest.mark.quick
@pytest.mark.parametrize("name", ["plain", "failing", "greedy"])
def test_a_long_neighbour_runs_once_to_its_own_end(fleet, server, queue, send, name):
    fleet.write_app(TASKS.format(concurrency=2))
    send("long", name), send("hang", "hung")
    replica = fleet.start(drain_timeout="200ms")
    replica.wait_for_log("ran past its timeout")

    send("quick", "new")
    fleet.wait_for("done", message="new")
    stays(lambda: queue.length() >= 2 and not dead_letters(server.url), 0.7)
    fleet.release(name)
    wait_until_empty(queue)

    assert messages(fleet.records("start")) == sorted([name, "hung"])
    assert [each.stopping for each in fleet.records("done", message=name)] == [False]
    errors = sorted(each.error.split(":")[0].split()[-1] for each in dead_letters(server.url))
    assert (len(errors), errors.count("TimeoutError")) == (1 + (name == "failing"), 1)


def test_timeouts_beside_long_runs_leave_two_processes_and_the_queue_moving(
    fleet, server, queue, send
):
    fleet.write_app(TASKS.format(concurrency=2))
    replica, most = fleet.start(), 0

    def has_worked_past(name):
        nonlocal most
        most = max(most, len(replica.workers()))
        return fleet.records("done", message=name)

    for number, name in enumerate(numbered(5)):
        if number in (0, 2):  # the first worker gets one, and later so does its only successor
            send("long", f"long {name}")
            fleet.wait_for("start", message=f"long {name}")
        send("hang", f"hung {name}")
        wait_until(lambda number=number: replica.log.count("ran past its timeout") > number)
        if number == 1:
            wait_until(lambda: dead_letters(server.url))
        send("quick", name)
        wait_until(lambda name=name: has_worked_past(name))
    fleet.release("long 0"), fleet.release("long 2")
    wait_until_empty(queue)

    assert most == 2
    assert len(fleet.records("start")) == 5 + 2
    assert [(each.failures, each.crashes) for each in dead_letters(server.url)] == [(1, 0)] * 5


def test_a_deploy_counts_the_timeout_and_gives_the_neighbour_back(fleet, server, queue, send):
    fleet.write_app(TASKS.format(concurrency=2))
    send("long", "long"), send("hang", "hung")
    old = fleet.start(drain_timeout="300ms")
    old.wait_for_log("ran past its timeout")

    old.signal(signal.SIGTERM)
    assert old.wait() == 0
    fleet.release("long")
    fleet.start()
    wait_until_empty(queue)

    assert messages(fleet.records("start")) == ["hung", "long", "long"]
    assert [(each.failures, each.crashes) for each in dead_letters(server.url)] == [(1, 0)]


def test_neighbours_on_a_loop_that_is_blocked_for_good_are_not_stranded(fleet, server, queue):
    consume(
        fleet,
        """
        if message == "blocking":
            os.read(os.pipe()[0], 1)
        if lease.delivery == 1:
            asyncio.get_running_loop().call_later(60, lease.ack)
            queue.enqueue("blocking")
            return Decision.DEFERRED
        """,
        "concurrency=2, timeout='200ms', max_attempts=1",
        kind="async def",
    )
    queue.enqueue("neighbour")
    fleet.start(drain_timeout="300ms")

    wait_until_empty(queue)

    assert [(each.message, each.failures) for each in fleet.records("done")] == [("neighbour", 0)]
    assert [each.data for each in dead_letters(server.url)] == [b"blocking"]


@pytest.mark.parametrize("deaf", ["os.read(os.pipe()[0], 1)", "ctypes.PyDLL(None).sleep(60)"])
def test_a_handler_that_force_cannot_reach_ends_with_its_worker(fleet, server, queue, deaf):
    consume(fleet, f"if message == 'deaf': {deaf}", "concurrency=2, max_crashes=1")
    fleet.start().wait_for_log("ready:")
    has_neighbour = "os.read" in deaf
    if has_neighbour:
        queue.enqueue("held")
    deaf_id = queue.enqueue("deaf")
    (start,) = fleet.wait_for("start", message="deaf")

    assert queue.cancel(deaf_id, force=True)

    if has_neighbour:
        fleet.replicas[0].wait_for_log("has ignored a forced cancel")
        stays(lambda: is_alive(start.pid), 0.5)
        fleet.release()
    wait_until_empty(queue)
    assert not is_alive(start.pid)
    assert len(fleet.records("start")) == 1 + has_neighbour
    assert not dead_letters(server.url)
