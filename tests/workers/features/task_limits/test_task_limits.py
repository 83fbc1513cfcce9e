"""Limits of one task, and those that several share."""

import time

import pytest

from tests.support import stays, wait_until
from tests.support.tasks import double, leftovers, reaches, send, status
from workers import ConfigurationError, Limit, TaskQueue, Worker, enqueue_all
from workers.testing import drain

_APP = """
from workers import Limit, TaskQueue

tasks = TaskQueue("jobs", processes=2, concurrency=8)
api = Limit("api", {limit})

def call(name):
    record("start", name=name, clock=time.monotonic())
    time.sleep(0.02)
    record("end", name=name, clock=time.monotonic())

tasks.task(name="a", limit=api)(call), tasks.task(name="b", limit=api)(call)
"""


def run_two_replicas(fleet, client, limit):
    fleet.write_app(_APP.format(limit=limit))
    for number in range(40):
        send(client, "ab"[number % 2], name=number)
    fleet.start(), fleet.start()
    fleet.wait_for("end", 40)
    return sorted(fleet.records(), key=lambda each: each.clock)


def test_tasks_share_the_places_of_a_limit_across_replicas(fleet, client):
    running, most = 0, 0
    for each in run_two_replicas(fleet, client, "max_running=3"):
        running += 1 if each.event == "start" else -1
        most = max(most, running)

    assert most == 3


@pytest.mark.alone
def test_they_share_its_rate(fleet, client):
    records = run_two_replicas(fleet, client, "rate='10/500ms'")

    starts = [each.clock for each in records if each.event == "start"]
    assert min(later - first for first, later in zip(starts, starts[10:], strict=False)) >= 0.5


@pytest.mark.parametrize("options", [{}, {"partition": "p"}, {"priority": 5}, None])
def test_what_is_held_back_takes_no_slot_and_delays_no_other_task(
    declare, held, go, leases, client, ask, no_polling, monkeypatch, options
):
    monkeypatch.setenv("WORKQUEUE_WARN_TIMEOUT", "1h")  # or slow commands would find it stuck
    tasks = declare(concurrency=2)
    slow, quick = tasks.task(max_running=1)(held), tasks.task(double)
    if options is None:  # from another language, or from before the limit
        ids = [send(client, "held", number=number) for number in range(250)]
    else:
        ids = enqueue_all(slow.using(**options).prepare(number) for number in range(250))

    with Worker(tasks):
        assert quick.using(**options or {}).enqueue(2).result(30) == 4
        wait_until(lambda: client.xpending("jobs", "workqueue")["pending"] == 1)
        queue = ask("status")["queues"]["jobs"]
        go.set()
        assert slow.handle(ids[-1]).result(30) == 249

    assert [lease.id for lease in leases] == ids
    assert (queue["ready"], queue["held_by"]) == (249, ["the limit of the task held"])


def test_status_names_the_limit_that_holds_messages_back(declare, work, held, client, fleet):
    tasks = declare(concurrency=2)
    slow = tasks.task(max_running=1)(held)
    enqueue_all([slow.prepare(), slow.prepare()])
    work(tasks)
    wait_until(lambda: client.exists("{jobs}:wq1:held"))

    assert "the limit of the task held" in fleet.run("status", warn_timeout="1h").stdout


def test_in_an_ordered_partition_others_wait_behind_it(declare, held, go, no_polling):
    tasks = declare(concurrency=4, ordered=True)
    slow, quick = tasks.task(max_running=1)(held), tasks.task(double)
    with Worker(tasks):
        reaches(slow.enqueue(), "processing")
        slow.using(partition="p").enqueue()
        behind = quick.using(partition="p").enqueue(1)

        assert quick.using(partition="other").enqueue(2).result(30) == 4
        stays(lambda: status(behind) == "pending", 0.2)
        go.set()
        assert behind.result(30) == 2


def test_the_next_in_line_expires_while_it_is_held(declare, no_polling):
    tasks = declare()
    task = tasks.task(rate="1/1h")(double)
    with Worker(tasks):
        task.enqueue(1).result(30)

        reaches(task.using(expires="200ms").enqueue(2), "expired")


def test_a_killed_worker_frees_its_place(fleet, client):
    fleet.write_app("""
        from workers import TaskQueue, current_lease

        @TaskQueue("jobs", concurrency=2).task(max_running=1)
        def work(number):
            if (number, current_lease().delivery) == (0, 1):
                os._exit(9)
            record("done")
    """)
    for number in range(3):
        send(client, "work", number=number)

    assert fleet.run("--burst").returncode == 0

    assert (len(fleet.records("done")), leftovers(client)) == (3, [])


def test_a_deploy_that_lifts_the_limit_lets_all_run(fleet, client):
    app = """
        from workers import TaskQueue
        TaskQueue("jobs").task(name="work", {})(lambda: record("done"))
    """
    fleet.write_app(app.format("rate='1/1h'"))
    for _ in range(5):
        send(client, "work")
    replica = fleet.start()
    wait_until(lambda: client.exists("{jobs}:wq1:held"))
    replica.stop()

    fleet.write_app(app.format(""))
    fleet.start()

    fleet.wait_for("done", 5)


def test_a_tasks_priority_and_expiry_are_defaults(declare):
    tasks, seen = declare(), []
    low = tasks.task(name="low", expires="1ms")(lambda name: seen.append(name))
    high = tasks.task(name="high", priority=10)(lambda name: seen.append(name))
    low.enqueue("expired"), low.using(expires=None).enqueue("second")
    high.using(priority=-1).enqueue("last"), high.enqueue("first")
    time.sleep(0.005)

    drain()

    assert seen == ["first", "second", "last"]


@pytest.mark.parametrize(
    ("declare_it", "cause"),
    [
        (lambda: Limit("api"), "limits nothing"),
        (lambda: Limit("", rate="1/s"), "name"),
        (lambda: Limit("api", rate="often"), "rate"),
        (lambda: TaskQueue("q").task(max_running=0), "max_running"),
        (lambda: TaskQueue("q").task(limit="api"), "takes a Limit"),
        (lambda: TaskQueue("q").task(priority=101), "priority"),
    ],
)
def test_a_bad_limit_is_refused(declare_it, cause):
    with pytest.raises(ConfigurationError, match=cause):
        declare_it()


def test_two_limits_of_one_name_must_agree():
    tasks = TaskQueue("q")
    tasks.task(limit=Limit("api", max_running=1))(double)

    with pytest.raises(ConfigurationError, match="other values"):
        tasks.task(name="other", limit=Limit("api", max_running=2))(double)
