"""What takes real processes: crashes, sync timeouts, and the size of a replica."""

import os
import signal

import pytest

from tests.support import wait_until
from tests.support.tasks import failure, status
from tests.support.waiting import PATIENCE

APP = """
    @contextlib.contextmanager
    def hook(message, lease):
        if message.get("hang_in_hook"):
            hold("never")
        yield

    tasks = TaskQueue(
        "jobs", concurrency=3, keep_result="1h", backoff=0, max_crashes=1, retry_on=(KeyError,),
        around=[hook], visibility_timeout="2s", poll_interval="100ms",
    )

    @tasks.task(max_attempts=1)
    def export(number: int) -> int:
        current_lease().progress(number)
        record("start", number=number)
        hold()
        return number

    @tasks.task
    def crash() -> str:
        if not released("mended"):
            os._exit(9)
        return "mended"

    @tasks.task(timeout="200ms", max_attempts=2)
    def stuck(hang_in_hook: bool = False) -> None:
        hold("never")
"""


def test_a_crash_parks_only_its_own_task_until_it_is_sent_back(app, fleet, ask):
    shop = app(APP)
    innocent = shop.export.enqueue(7)
    fleet.start()
    fleet.wait_for("start")

    guilty = shop.crash.enqueue()
    fleet.wait_for("start", 2)
    fleet.release()

    assert (innocent.result(PATIENCE), innocent.state().failures) == (7, 0)
    assert (failure(guilty).status, "crash" in failure(guilty).error) == ("failed", True)
    assert [each["task"] for each in ask("dead", "list", "jobs")] == ["crash"]
    fleet.release("mended")
    ask("dead", "retry", "jobs", guilty.id)
    assert guilty.result(PATIENCE) == "mended"


@pytest.mark.parametrize("hang_in_hook", [False, True])
def test_a_sync_timeout_is_charged_to_its_task_alone(app, fleet, hang_in_hook):
    shop = app(APP)
    innocent, guilty = shop.export.enqueue(7), shop.stuck.enqueue(hang_in_hook)

    fleet.start(drain_timeout="100ms").wait_for_log("ran past its timeout")
    fleet.release()

    assert (failure(guilty).failures, "time" in failure(guilty).error.lower()) == (2, True)
    assert (innocent.result(PATIENCE), innocent.state().failures) == (7, 0)


@pytest.mark.parametrize("death", ["worker", "host"])
def test_a_cancelled_task_is_not_delivered_again_after_a_death(app, fleet, client, death):
    shop = app(APP)
    once = shop.export.using(dedup="k")
    cancelled, replica = once.enqueue(1), fleet.start()
    (start,) = fleet.wait_for("start")
    wait_until(lambda: cancelled.state().progress == 1)
    assert cancelled.cancel()

    if death == "worker":
        os.kill(start.pid, signal.SIGKILL)
    else:
        replica.kill()
        fleet.start()

    wait_until(lambda: shop.tasks.length() == 0)
    fleet.release()
    assert once.enqueue(2).result(PATIENCE) == 2
    assert [each.number for each in fleet.records("start")] == [1, 2]
    assert (status(cancelled), client.zcard("{jobs}:wq1:dead")) == ("cancelled", 0)


def test_a_drain_gives_a_task_back_unless_it_was_cancelled(app, fleet):
    shop = app(APP)
    kept, cancelled = shop.export.enqueue(1), shop.export.enqueue(2)
    replica = fleet.start(drain_timeout="100ms")
    fleet.wait_for("start", 2)
    assert cancelled.cancel()

    replica.stop()

    assert (status(kept), kept.state().failures) == ("pending", 0)
    assert (status(cancelled), shop.tasks.length()) == ("cancelled", 1)


MANY = """
    tasks = TaskQueue("jobs", concurrency=8)

    def declare(own):
        def blocking(number: int) -> None:
            record("ran", own=own, number=number)

        async def awaiting(number: int) -> None:
            blocking(number)

        rules = dict(max_attempts=1 + own, timeout=60 + own, backoff=1 + own, keep_result=60 + own)
        return tasks.task(name=f"task{own}", **rules)(awaiting if own % 2 else blocking)

    every = [declare(own) for own in range(105)]
"""


def test_105_tasks_take_three_processes_and_two_connections(app, fleet, client):
    for number, task in enumerate(app(MANY).every):
        task.enqueue(number)
    ours = {each["id"] for each in client.client_list()}

    replica = fleet.start()

    ran = fleet.wait_for("ran", 105)
    assert sorted((each.own, each.number) for each in ran) == [(n, n) for n in range(105)]
    assert len(replica.processes()) == 3
    assert len({each["id"] for each in client.client_list()} - ours) <= 2
