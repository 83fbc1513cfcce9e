"""Payloads past the limits on size and nesting."""

import numpy
import pytest

from tests.faults.scenes import dead_letters, wait_until_empty
from workers import InvalidMessageError, Queue

MIB = 1024 * 1024


def nested(depth, innermost=1):
    value = [innermost]
    for _ in range(depth):
        value = [value]
    return value


def test_enqueue_takes_8_mib_and_not_a_byte_more(queue):
    queue.enqueue("x" * 8 * MIB)

    with pytest.raises(InvalidMessageError, match="WORKQUEUE_MAX_PAYLOAD_SIZE"):
        queue.enqueue_many(["small", "x" * (8 * MIB + 1)])

    assert queue.length() == 1


def test_the_size_limit_can_be_set(queue, monkeypatch):
    monkeypatch.setenv("WORKQUEUE_MAX_PAYLOAD_SIZE", "1KiB")
    queue.enqueue("x" * 1024)

    with pytest.raises(InvalidMessageError, match="1,024"):
        queue.enqueue("x" * 1025)


@pytest.mark.parametrize("innermost", [1, numpy.float64(1)], ids=["plain", "NumPy"])
@pytest.mark.parametrize("depth", [220, 100_000])
def test_enqueue_refuses_what_is_nested_too_deeply(server, depth, innermost):
    queue = Queue("q", list, url=server.url)

    with pytest.raises(InvalidMessageError, match="nesting"):
        queue.enqueue(nested(depth, innermost))

    assert queue.length() == 0


@pytest.mark.parametrize(
    ("payload", "reason"),
    [(b'["' + b"x" * 8 * MIB + b'"]', "size limit"), (b"[" * 100_000 + b"]" * 100_000, "nesting")],
    ids=["size", "nesting"],
)
def test_an_entry_that_came_another_way_is_parked_whole(fleet, server, queue, db, payload, reason):
    fleet.write_app("Queue('q', list).consumer()(lambda message: record('done', message=message))")
    db.xadd("q", {"data": payload})
    db.xadd("q", {"data": "[1]"})
    fleet.start()

    wait_until_empty(queue)

    (letter,) = dead_letters(server.url)
    assert letter.data == payload
    assert reason in letter.reason
    assert [run.message for run in fleet.records("done")] == [[1]]
