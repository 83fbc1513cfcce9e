"""Replicas of the latest release and of this tree share a queue, as in a deploy or a rollback."""

import os
import signal
from collections import Counter
from pathlib import Path

import pytest

from tests.compat import layout
from tests.compat.output import assert_has, json_of
from tests.support import ROOT, wait_until
from workers import Queue

APP = """
import workers

orders, mail = Queue("orders", str), Queue("mail", str)

def is_open():
    return not released("shut-" + os.environ["TEST_REPLICA"])

@orders.consumer(concurrency=4, ready=is_open, backoff=lambda _: 0.05, max_attempts=2)
def handle(name, lease):
    record("run", name=name, id=lease.id, delivery=lease.delivery, failures=lease.failures,
           code=workers.__file__)
    if name.startswith("load"):
        time.sleep(0.005)
        lease.enqueue_on_ack(mail, name)
    elif name == "held" and lease.delivery < 3:
        hold("never")
    elif os.environ.get("FIRST"):
        hold()
        if name == "raises":
            raise ValueError("from the first")
        elif name == "retries":
            lease.retry_after(0.05)
        elif name == "rejects":
            lease.reject("by the first")
        elif name == "follows":
            lease.enqueue_on_ack(orders, "follow-up")
            lease.enqueue_on_ack(orders, "delayed", delay=0.05, dedup="later", dedup_for="1h")
    elif name == "raises":
        raise ValueError("from the second")
"""


@pytest.fixture(params=["old-then-new", "new-then-old"])
def versions(request, fleet, latest_release):
    """The environments of the version that starts, and of the one that takes over."""
    fleet.write_app(APP)
    fleet.settings |= {"visibility_timeout": "30s", "poll_interval": "50ms"}
    pair = [latest_release, {"PYTHONPATH": str(ROOT)}]
    return pair if request.param == "old-then-new" else pair[::-1]


def runs_of(fleet, replica, env):
    runs = fleet.records("run", replica=replica.name)
    assert {str(Path(run.code).parents[1]) for run in runs} == {env["PYTHONPATH"]}
    return runs


def test_one_version_finishes_what_the_other_settled(fleet, client, versions):
    before, after = versions
    orders = Queue("orders", str)
    names = ("raises", "retries", "rejects", "follows")
    ids = {name: orders.enqueue(name, dedup=name, dedup_for="1h") for name in names}
    first = fleet.start(env=before | {"FIRST": "1"})
    fleet.wait_for("run", len(names))
    second = fleet.start(env=after)

    fleet.release(f"shut-{first.name}")
    fleet.release()
    wait_until(lambda: client.zcard("{orders}:wq1:dead") == 2)
    letters = json_of(fleet, "dead", "show", "orders", ids["rejects"], ids["raises"], env=after)
    assert_has(letters, [{"data": "rejects", "reason": "by the first"}, {"failures": 2}])
    json_of(fleet, "dead", "retry", "orders", ids["rejects"], env=before)
    json_of(fleet, "dead", "purge", "orders", ids["raises"], env=before)
    fleet.wait_for("run", 5, replica=second.name)
    assert (first.stop(), second.stop()) == (0, 0)

    assert len(runs_of(fleet, first, before)) == len(names)
    runs = runs_of(fleet, second, after)
    assert sorted((run.name, run.delivery, run.failures) for run in runs) == [
        ("delayed", 1, 0),
        ("follow-up", 1, 0),
        ("raises", 2, 1),
        ("rejects", 2, 0),
        ("retries", 2, 0),
    ]
    assert all(run.id == ids[run.name] for run in runs if run.name in ids)
    ids["later"] = fleet.records("run", name="delayed")[0].id
    assert {name: orders.enqueue("again", dedup=name) for name in ids} == ids
    assert layout.left_over(client) == []


def test_one_version_recovers_from_the_death_of_the_other(fleet, client, versions):
    before, after = versions
    message_id = Queue("orders", str).enqueue("held")
    first = fleet.start(env=before, visibility_timeout="1s")
    fleet.wait_for("run")
    second = fleet.start(env=after)

    # The survivor's own timeout outlasts this wait, so it must honour the dead replica's.
    first.kill()
    (run,) = fleet.wait_for("run", delivery=2, timeout=20)
    os.kill(run.pid, signal.SIGKILL)
    fleet.wait_for("run", delivery=3)
    assert second.stop() == 0

    runs = runs_of(fleet, first, before) + runs_of(fleet, second, after)
    assert [(run.id, run.delivery, run.failures) for run in runs] == [
        (message_id, delivery, 0) for delivery in (1, 2, 3)
    ]
    assert layout.left_over(client) == []


def test_a_rolling_deploy_runs_each_message_once(fleet, client, versions):
    before, after = versions
    orders, sent = Queue("orders", str), []

    def keep_sending_until(condition):
        def send():
            for delay in (0, 0, 0, 0.02):
                sent.append(f"load-{len(sent)}")
                orders.enqueue(sent[-1], delay=delay)
            return condition()

        wait_until(send)

    first = fleet.start(env=before)
    keep_sending_until(lambda: fleet.records("run"))
    second = fleet.start(env=after)
    keep_sending_until(lambda: len(fleet.records("run", replica=second.name)) >= 20)
    first.signal(signal.SIGTERM)
    keep_sending_until(lambda: not first.running)
    fleet.wait_for("run", len(sent))
    assert (first.wait(), second.stop()) == (0, 0)

    runs = runs_of(fleet, first, before) + runs_of(fleet, second, after)
    assert Counter(run.name for run in runs) == Counter(sent)
    assert Counter(entry[b"data"].decode() for _, entry in client.xrange("mail")) == Counter(sent)
    assert layout.left_over(client) == ["mail"]
