"""A service is out, and every message fails with the same long traceback."""

import json
import re

import pytest

from tests.faults.scenes import consume, dead_letters, numbered, wait_until_empty
from tests.support import wait_until

COUNT = 200
DEPTH = 60
# Each frame has a name of its own, since Python folds a recursion into one line.
CLIENT = "".join(
    f"def layer_{depth}(order): return layer_{depth + 1}(order)\n" for depth in range(DEPTH)
)
CLIENT += f"""
def layer_{DEPTH}(order): raise ConnectionError(f"no answer for order {{order}}.")
def elsewhere(): raise KeyError("another fault")
"""
BODY = """
    if message == "odd":
        elsewhere()
    if message.isdigit() and not released():
        layer_0(message)
"""


def is_whole(traceback):
    return all(f"in layer_{depth}\n" in traceback for depth in range(DEPTH + 1))


def bytes_beside_the_stream(db):
    return sum(db.memory_usage(key, samples=0) or 0 for key in db.keys("{q}:*"))


def test_a_repeat_costs_one_line_and_a_few_hundred_bytes(fleet, queue, db):
    consume(fleet, BODY, "backoff='1h'", before=CLIENT)
    queue.enqueue_many([*numbered(COUNT), "odd"])
    replica = fleet.start()

    wait_until(lambda: db.zcard("{q}:wq1:retries") == COUNT + 1)

    assert replica.stop() == 0
    assert bytes_beside_the_stream(db) / COUNT < 700
    assert is_whole(replica.log)
    assert replica.log.count("in layer_0\n") == replica.log.count("in elsewhere\n") == 1
    assert sum("ConnectionError" in line for line in replica.log.splitlines()) >= COUNT
    assert replica.log.count("\n") < COUNT + 3 * DEPTH + 100


def test_every_dead_letter_shows_its_traceback_in_full(fleet, queue, db):
    consume(fleet, BODY, "max_attempts=1", before=CLIENT)
    first, *_ = queue.enqueue_many([*numbered(COUNT), "odd"])
    assert fleet.run("--burst").returncode == 0
    assert fleet.run("dead", "purge", "q", first).returncode == 0

    shown = json.loads(fleet.run("dead", "show", "q", "--all", "--json").stdout)

    errors = {letter["data"]: letter["error"] for letter in shown}
    assert "in elsewhere" in errors.pop("odd")
    assert len(errors) == COUNT - 1
    for order, error in errors.items():
        assert is_whole(error)
        assert f"ConnectionError: no answer for order {order}." in error
    assert bytes_beside_the_stream(db) / COUNT < 1000


@pytest.mark.parametrize("end", ["ack", "cancel", "purge", "retry"])
def test_nothing_of_a_traceback_outlives_its_messages(fleet, queue, db, end):
    options = {"ack": "backoff=lambda _: 0.05", "cancel": "backoff='1h'"}.get(end, "max_attempts=1")
    consume(fleet, BODY, options, before=CLIENT)
    queue.enqueue("sound")
    fleet.start(poll_interval="100ms")
    wait_until_empty(queue)
    before = {*db.keys(), b"{q}:wq1:swept"}
    ids = queue.enqueue_many(numbered(5))
    kept_in = "{q}:wq1:dead" if end in ("purge", "retry") else "{q}:wq1:retries"
    wait_until(lambda: db.zcard(kept_in) == 5)

    fleet.release()
    if end == "cancel":
        assert all(map(queue.cancel, ids))
    elif end != "ack":
        assert fleet.run("dead", end, "q", "--all").returncode == 0

    wait_until_empty(queue)
    wait_until(lambda: set(db.keys()) - set(db.keys("*:figures:*")) <= before)


def test_a_cut_text_keeps_its_type_and_says_that_it_was_cut(fleet, server, queue):
    consume(
        fleet,
        """
        if message == "long":
            raise Refused("x" * 1_000_000)
        if message == "many lines":
            raise Refused("x\\n" * 500_000)
        raise Refused("short") from OSError("x" * 1_000_000)
        """,
        "max_attempts=1",
        before="class Refused(Exception): ...",
    )
    queue.enqueue_many(["long", "many lines", "long cause"])

    assert fleet.run("--burst").returncode == 0

    letters = dead_letters(server.url)
    assert len(letters) == 3
    for letter in letters:
        assert len(letter.error) < 100_000
        assert "Refused: " in letter.error
        assert re.search(r"\bcut\b", letter.error)
