"""A handler that raises: back-off, the last attempt, and the way back from the dead letters."""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from tests.faults.scenes import admin, consume, dead_letters, numbered, wait_until_empty
from tests.support import wait_until
from tests.support.letters import clear_dead

FAILING = "if not released(): raise ValueError(f'attempt {lease.failures + 1}')"


@pytest.mark.parametrize(
    ("backoff", "delays"),
    [
        ("Backoff(0.1, cap=0.4, factor=3, jitter=0)", [0.1, 0.3, 0.4, 0.4, 0.4, 0.4, 0.4]),
        ("lambda failures: {1: '600ms', 2: 0.2}[failures]", [0.6, 0.2]),
    ],
    ids=["exponential and capped", "a function"],
)
def test_each_retry_waits_its_delay(fleet, queue, backoff, delays):
    attempts = len(delays) + 1
    consume(fleet, FAILING, f"backoff={backoff}, max_attempts={attempts}")
    queue.enqueue("m")
    fleet.start(visibility_timeout="10m")

    wait_until_empty(queue)  # which an uncapped delay, or the visibility timeout, would outlast

    runs = fleet.records("start")
    assert [run.failures for run in runs] == list(range(attempts))
    for (earlier, later), delay in zip(pairwise(runs), delays, strict=True):
        assert later.time - earlier.time >= delay


def test_what_failed_together_does_not_come_back_together(fleet, queue, db):
    consume(fleet, FAILING, "backoff=Backoff('10m')")
    queue.enqueue_many(numbered(30))
    fleet.start()

    wait_until(lambda: db.zcard("{q}:wq1:retries") == 30)

    due = [millis / 1000 for _, millis in db.zrange("{q}:wq1:retries", 0, -1, withscores=True)]
    assert due[-1] - due[0] > 60


def test_a_parked_message_keeps_everything_and_goes_back_once(fleet, server, queue):
    consume(fleet, FAILING, "backoff='50ms', max_attempts=3")
    payload = "caf\u00e9 \x00\r\n" * 500
    message_id = queue.enqueue(payload)
    fleet.start()
    wait_until_empty(queue)

    (letter,) = dead_letters(server.url)
    assert (letter.id, letter.data) == (message_id, payload.encode())
    assert (letter.failures, letter.crashes, letter.delivery) == (3, 0, 3)
    assert "max_attempts" in letter.reason
    assert "in handle" in letter.error
    assert "ValueError: attempt 3" in letter.error

    fleet.release()
    with ThreadPoolExecutor(8) as operators:
        found = operators.map(
            lambda _: clear_dead(admin(server.url), "retry", [message_id]), range(8)
        )
    assert [each for ids in found for each in ids] == [message_id]
    wait_until_empty(queue)
    assert [run.delivery for run in fleet.records("done")] == [4]
    assert dead_letters(server.url) == []
