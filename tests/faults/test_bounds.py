"""Bounds on processes, on memory and on the size of a command."""

import re
import sys
import tracemalloc

import pytest

from tests.faults.scenes import consume, numbered, wait_until_empty
from tests.support import stays, wait_until
from workers import InvalidMessageError, Queue, Worker

MIB = 2**20

reads_proc = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")

MEMORY = """
def memory(name):
    with open("/proc/self/status") as lines:
        return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(name))
"""


def test_recycling_behind_slow_messages_at_most_doubles_the_workers(fleet, queue):
    consume(fleet, options="concurrency=50")
    replica = fleet.start(recycle_after_messages=1)
    replica.wait_for_log("is ready")

    def is_bounded():
        queue.enqueue_many(["held", "quick"])
        return len(replica.workers()) <= 2

    stays(is_bounded, 2.5)

    assert len({run.pid for run in fleet.records("start")}) == 2
    fleet.release()
    wait_until_empty(queue)
    assert {run.delivery for run in fleet.records("start")} == {1}


@reads_proc
@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_worker_past_its_memory_limit_starts_no_further_message(fleet, queue, kind):
    body = "record('size', bytes=memory('VmRSS')); leaked.append(b'x' * 10 * 2**20)"
    consume(fleet, body, kind=kind, before=MEMORY + "leaked = []")
    queue.enqueue_many(numbered(25))
    fleet.start(recycle_after_memory="120MiB")

    wait_until_empty(queue)

    assert max(each.bytes for each in fleet.records("size")) < (120 + 10) * MIB
    assert len(fleet.records("start")) == 25


@reads_proc
@pytest.mark.parametrize("arrival", ["behind the small ones", "while the worker waits"])
def test_large_messages_after_small_ones_are_read_a_few_at_a_time(fleet, client, arrival):
    fleet.write_app(f"""{MEMORY}
@Queue("q", bytes).consumer()
def handle(message):
    if len(message) > 100:
        record("large", peak=memory("VmHWM"))
""")
    queue, large = Queue("q", bytes), b"x" * 8 * MIB
    queue.enqueue_many([b"small"] * 5400)
    if arrival == "while the worker waits":
        fleet.start()
        wait_until_empty(queue)
    with client.pipeline(transaction=True) as at_once:
        for _ in range(30):
            at_once.xadd("q", {"data": large})
        at_once.execute()
    if arrival == "behind the small ones":
        fleet.start()

    assert max(each.peak for each in fleet.wait_for("large", 30)) < 150 * MIB


@pytest.mark.parametrize(("parents", "each"), [(1, 5000), (50, 100)])
def test_no_command_has_more_than_3999_arguments(server, queue, db, parents, each):
    mail = Queue("mail", str, url=server.url)

    @queue.consumer(concurrency=50)
    def handle(message, lease):
        for number in numbered(each):
            lease.enqueue_on_ack(mail, number)

    queue.enqueue_many(numbered(parents))
    db.config_set("slowlog-max-len", 1_000_000)
    db.config_set("slowlog-log-slower-than", 0)
    with Worker(queue):
        wait_until(lambda: queue.length() == 0)

    # The slow log shows 31 arguments of a longer command, and counts the rest.
    commands = b"\n".join(entry["command"] for entry in db.slowlog_get(1_000_000))
    assert b"EVAL" in commands.upper()
    assert max(map(int, re.findall(rb"\((\d+) more arguments", commands)), default=0) + 31 <= 3999
    assert mail.length() == 5000


def test_enqueue_many_keeps_little_beside_the_ids(queue):
    count = 30_000
    queue.enqueue("connected")
    tracemalloc.start()
    try:
        ids = queue.enqueue_many(str(number) for number in range(count))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert len(set(ids)) == queue.length() - 1 == count
    assert peak / count < 200


def test_enqueue_many_checks_a_whole_generator_before_it_sends_any(queue):
    with pytest.raises(InvalidMessageError):
        queue.enqueue_many(each for each in [*["x" * 1000] * 20_000, None])

    assert queue.length() == 0
