"""Releases with different tasks and signatures share a queue."""

import pytest

from tests.support import wait_until
from tests.support.tasks import double, failure, send, status
from tests.support.waiting import PATIENCE
from workers.testing import drain

OLD = """
    tasks = TaskQueue("jobs", max_attempts=1, visibility_timeout="500ms", backoff="50ms")

    @tasks.task
    def greet(name: str) -> str:
        record("old", name=name)
        return f"hello {name}"
"""
NEW = """
    tasks = TaskQueue("jobs", max_attempts=1, keep_result="1h")

    @tasks.task
    def greet(name: str, word: str = "hi") -> str:
        return f"{word} {name}"

    @tasks.task
    def wave() -> str:
        return "waved"
"""


def test_an_old_worker_leaves_what_is_new_to_the_new_release(app, fleet, client):
    app(OLD, "old", imported=False)
    new = app(NEW, "new")
    newer = [new.wave.enqueue(), new.greet.enqueue("Bo", word="hey")]
    known = new.greet.enqueue("Al")

    old = fleet.start(app="old")

    # The old release keeps no results, so this one's keep_result came with the message.
    assert known.result(PATIENCE) == "hello Al"
    assert old.stop() == 0
    assert [(each.state().status, each.state().failures) for each in newer] == [("pending", 0)] * 2
    older = new.greet.handle(send(client, "greet", name="Cy"))
    drain(new.tasks, skip_delays=True)
    assert [each.result(0) for each in (*newer, older)] == ["waved", "hey Bo", "hi Cy"]
    assert [each.name for each in fleet.records("old")] == ["Al"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [({"number": 1, "colour": "red"}, "colour"), ({"number": "one"}, "number"), ({}, "number")],
)
def test_arguments_that_do_not_fit_are_parked_after_invalid_timeout(
    declare, client, monkeypatch, arguments, cause
):
    monkeypatch.setenv("WORKQUEUE_INVALID_TIMEOUT", "100ms")
    tasks = declare(visibility_timeout="200ms", retry_on=(KeyError,), max_attempts=1)
    handle = tasks.task(double).handle(send(client, "double", **arguments))

    drain(tasks, raise_errors=False)

    assert (cause in failure(handle).error, failure(handle).failures) == (True, 0)


@pytest.mark.parametrize(
    "data",
    ['{"task":"new","args":{}}', "[]", "7", '{"task":[]}', '{"task":"double","args":[1]}', "{}"],
)
def test_json_that_is_no_known_task_waits_and_holds_up_nothing(declare, client, work, data):
    tasks = declare(visibility_timeout="1h", max_attempts=1)
    entry = client.xadd("jobs", {"data": data})
    task = tasks.task(double)
    handle = task.enqueue(1)

    work(tasks)

    assert handle.result(PATIENCE) == 2
    wait_until(lambda: client.zscore("{jobs}:wq1:retries", entry))
    assert status(task.handle(entry.decode())) == ("pending" if "double" in data else None)
